-- From prelude: client, label, now, refuse, ops. From lock/state: the fields, the modes, load, find,
-- drop_expired. From lock/grant: promote, save.

local function check_permits(entries, mode)
  for i = 1, #entries do
    local theirs = entries[i][MODE]
    if theirs > 0 and theirs ~= mode then
      refuse(string.format('this semaphore is in use with %d permits, but was asked for with %d', theirs, mode))
    end
  end
end

-- Answers {first token, tokens, lease} or {0, 0, time until a holder's lease ends}.
function ops.acquire(k, owner, mode, ttl, count, round, place)
  local key = KEYS[k]
  local holders, line, exists = load(key)
  if not holders then refuse("the lock's key holds a foreign value that distlock did not write") end
  mode, ttl, place = tonumber(mode), tonumber(ttl), tonumber(place)

  local entry, notices = find(holders, owner), nil
  if not entry then
    if mode > 0 then
      check_permits(holders, mode)
      check_permits(line, mode)
    end
    local _, position = find(line, owner)
    entry = {client, owner, mode, now + place, 0, tonumber(count), label, ttl, tonumber(round), now}
    line[position or #line + 1] = entry
    notices = promote(key, holders, line, entry)
    if entry[TOKEN] > 0 then entry[DEADLINE] = now end
  end

  if entry[TOKEN] > 0 then
    entry[DEADLINE] = math.max(entry[DEADLINE], now + ttl)
    save(key, holders, line, exists, notices)
    return {entry[TOKEN], entry[COUNT], ttl}
  end
  save(key, holders, drop_expired(line), exists, notices)
  local soonest = holders[1][DEADLINE]
  for i = 2, #holders do soonest = math.min(soonest, holders[i][DEADLINE]) end
  return {0, 0, soonest - now}
end

-- An owner's first request, for an exclusive lock and one token.
function ops.seize(k, owner, ttl, place)
  return ops.acquire(k, owner, EXCLUSIVE, ttl, 1, 1, place)
end
