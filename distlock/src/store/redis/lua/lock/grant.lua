-- Tokens follow the server's clock in microseconds, so they still rise after the counter is lost.
local last_tokens = {}

local function reserve(counter, count)
  local last = last_tokens[counter] or tonumber(redis.call('GET', counter) or 0)
  if not last then refuse('the token counter holds a value that distlock did not write') end
  local first = math.max(now_us, last + 1)
  last_tokens[counter] = first + count - 1
  return first
end

finish = function()
  for counter, last in pairs(last_tokens) do redis.call('SET', counter, int(last)) end
end

local function has_room(holders, mode)
  local first = holders[1]
  return not first or (mode ~= EXCLUSIVE and first[MODE] == mode and (mode == READ or #holders < mode))
end

-- Grants to the front of the line while there is room. A waiter other than `caller` may be dead, so
-- its grant ends when its place would have, and its client is told.
local function promote(key, counter, holders, line, caller)
  while line[1] and has_room(holders, line[1][MODE]) do
    local entry = table.remove(line, 1)
    entry[TOKEN] = reserve(counter, entry[COUNT])
    holders[#holders + 1] = entry
    if entry ~= caller then
      entry[DEADLINE] = math.min(entry[DEADLINE], now + entry[TTL])
      publish(channel_prefix .. entry[CLIENT], string.format('granted %s %d %d %d %d ',
        entry[OWNER], entry[ROUND], entry[TOKEN], entry[COUNT], entry[DEADLINE] - entry[ASKED]) .. key)
    end
  end
end

local function save(key, holders, line, exists)
  local deadline = now
  for i = 1, #holders do deadline = math.max(deadline, holders[i][DEADLINE]) end
  for i = 1, #line do deadline = math.max(deadline, line[i][DEADLINE]) end
  if deadline == now then
    if exists then redis.call('DEL', key) end
    return
  end
  local ttl = int(deadline - now)
  -- Out of memory, Redis refuses SET as a script's first write but not after a PEXPIRE. So locks
  -- that exist go on working, and new ones are refused.
  if exists then redis.call('PEXPIRE', key, ttl) end
  redis.call('SET', key, 'dl1' .. cmsgpack.pack(holders, line), 'PX', ttl)
end
