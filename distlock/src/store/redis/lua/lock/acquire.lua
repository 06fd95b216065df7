-- From header: client, label. From prelude: now, refuse, ops. From lock/state: the fields, the modes,
-- CROWD, tail, keep_if, is_live, load, is_of, find. From lock/grant: reserve, count_turns, save, call_next.

-- What a refusal says of the line: it is short, it is long, or the caller is in its tail.
local SHORT, LONG, IN_TAIL = 0, 1, 2

local function check_permits(entries, mode, owner)
  for i = 1, #entries do
    local theirs = entries[i][MODE]
    if theirs > 0 and theirs ~= mode and not is_of(entries[i], owner) then
      refuse(string.format('this semaphore is in use with %d permits, but was asked for with %d', theirs, mode))
    end
  end
end

-- A lease for each of `ttls`, and at most `room`.
local function grant(holders, room, owner, mode, count, round, ttls)
  local first, tokens, leases = nil, 0, 0
  while ttls[leases + 1] and leases < room do
    local ttl, token, reserved = tonumber(ttls[leases + 1]), reserve(count)
    holders[#holders + 1] = {client, owner, mode, now + ttl, token, reserved, label, ttl, round, now}
    first, tokens, leases = first or token, tokens + reserved, leases + 1
  end
  return {first, tokens, leases}
end

local function grant_again(holders, owner, ttls)
  local first, tokens, leases = nil, 0, 0
  for _, entry in ipairs(holders) do
    if is_of(entry, owner) then
      first, tokens, leases = first or entry[TOKEN], tokens + entry[COUNT], leases + 1
      entry[DEADLINE] = math.max(entry[DEADLINE], now + (ttls[leases] or 0))
    end
  end
  return {first, tokens, leases}
end

-- When the first lease expires, or the place of a waiter who was called before this one and may be dead.
local function soonest_end(holders, line)
  local soonest = math.huge
  for i = 1, #holders do soonest = math.min(soonest, holders[i][DEADLINE]) end
  for i = 1, (count_turns(holders, line)) do soonest = math.min(soonest, line[i][DEADLINE]) end
  return soonest == math.huge and 0 or soonest - now
end

local function last_end(line)
  local last = now
  for i = 1, #line do last = math.max(last, line[i][DEADLINE]) end
  return last - now
end

-- Asks for one lease with `count` tokens, or for several with one each: `...` are their TTLs.
-- Answers {first token, tokens, leases, whether others wait} or {0, time until it is worth asking again, the line}.
function ops.acquire(k, owner, mode, count, round, place, ...)
  local key, ttls = KEYS[k], {...}
  mode, count, round, place = tonumber(mode), tonumber(count), tonumber(round), tonumber(place)
  local entry = {client, owner, mode, now + place, 0, 1, label, tonumber(ttls[1]), round, now, 1}
  if tail and tail.refresh(k, entry) then return {0, place, IN_TAIL} end
  local holders, line, exists = load(key)
  if not holders then refuse("the lock's key holds a foreign value that distlock did not write") end

  local held, placed, position = find(holders, owner), find(line, owner)
  -- A late copy, whose answer nobody waits for.
  if (held or placed) and (held or placed)[ROUND] > round then return {0, 0, SHORT} end
  -- A repeat of a round that was granted.
  if held and held[ROUND] == round and not held[IS_WAITING] then
    local granted = grant_again(holders, owner, ttls)
    save(key, holders, line, exists)
    return {granted[1], granted[2], granted[3], 0}
  end
  if mode > 0 then
    check_permits(holders, mode, owner)
    check_permits(line, mode, owner)
  end

  if held then
    -- A grant that the caller has not used, or an offer. Its turn goes to what it wants now.
    keep_if(holders, function(holder) return not is_of(holder, owner) end)
    table.insert(line, 1, entry)
  elseif placed then
    line[position] = entry
  elseif tail then
    tail.put(k, entry)
  elseif place == 0 or #line < CROWD then
    line[#line + 1] = entry
  else
    return {0, 0, LONG}
  end
  local has_moved = tail and tail.refill(k, line)

  local turns, room = count_turns(holders, line)
  local granted = nil
  entry, position = find(line, owner)
  if entry and position <= turns then
    table.remove(line, position)
    granted = grant(holders, room - (position - 1), owner, mode, count, round, ttls)
  end
  keep_if(line, is_live)
  if entry or has_moved then save(key, holders, line, exists) end
  call_next(key, holders, line)
  if granted then return {granted[1], granted[2], granted[3], line[1] and 1 or 0} end
  if not entry then
    local head_lasts = last_end(line)
    tail.vouch(k, place, head_lasts)
    -- An empty head with a tail behind it has only just been cleared of the dead.
    return {0, head_lasts, line[1] and IN_TAIL or LONG}
  end
  return {0, soonest_end(holders, line), #line >= CROWD and LONG or SHORT}
end

-- An owner's first request, for an exclusive lock and one token.
function ops.seize(k, owner, ttl, place)
  return ops.acquire(k, owner, EXCLUSIVE, 1, 1, place, ttl)
end
