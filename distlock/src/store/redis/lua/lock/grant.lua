-- From header: channel_prefix, now_us. From prelude: now, int, publish, refuse, finish. From lock/token:
-- MAX_LEAD, token_after. From lock/state: the fields, the modes, written.

-- What the operations need to grant a lock or pass it on: its tokens, the saving of its value, and the
-- notices to those whose turn it is.

-- The token counter is the call's last key.
local counter, last_token = KEYS[#KEYS], nil

-- Gives the first token, and how many there are. Once tokens are MAX_LEAD ahead, a grant gets only
-- 4, which the clock makes up for while the grant is being made.
local function reserve(count)
  local last = last_token or tonumber(redis.call('GET', counter) or 0)
  if not last then refuse('the token counter holds a value that distlock did not write') end
  local first = token_after(last)
  count = math.min(count, math.max(now_us + MAX_LEAD - first, 4))
  last_token = first + count - 1
  return first, count
end

-- How many at the front of the line have their turn, and for how many leases there is room. Those
-- behind them cannot pass, so a turn is safe for as long as its waiter keeps its place.
local function count_turns(holders, line)
  local first = holders[1] or line[1]
  if not first then return 0, 0 end
  local mode, turns = first[MODE], 0
  local room = (mode == EXCLUSIVE and 1 or mode == READ and math.huge or mode) - #holders
  while turns < room and line[turns + 1] and line[turns + 1][MODE] == mode do turns = turns + 1 end
  return turns, room
end

-- The kind `granted` only tells a waiter to ask again.
-- The zeros mean nothing, but version 0.1 finds the key by counting words.
local function notify(kind, entry, key)
  publish(channel_prefix .. entry[CLIENT], kind .. ' ' .. entry[OWNER] .. ' 0 0 0 0 ' .. key)
end

local function write(key, holders, line, exists)
  local deadline = now
  for i = 1, #holders do deadline = math.max(deadline, holders[i][DEADLINE]) end
  for i = 1, #line do deadline = math.max(deadline, line[i][DEADLINE]) end
  if deadline == now then return redis.call('DEL', key) end
  local ttl = int(deadline - now)
  -- Out of memory, Redis refuses SET as a script's first write but not after a PEXPIRE. So locks
  -- that exist go on working, and new ones are refused.
  if exists then redis.call('PEXPIRE', key, ttl) end
  redis.call('SET', key, 'dl1' .. cmsgpack.pack(holders, line), 'PX', ttl)
end

local rewrite, to_call = {}, {}

-- Only a script's first write can be refused, so a lock's later changes can wait for `finish`.
local function save(key, holders, line, exists)
  if written[key] then rewrite[key] = true else write(key, holders, line, exists) end
  written[key] = {holders, line}
end

-- Tells those whose turn it is to ask again: once, however many operations the call has on the lock.
local function call_next(key, holders, line)
  to_call[key] = line[1] and {holders, line}
end

finish = function()
  for key in pairs(rewrite) do write(key, written[key][1], written[key][2]) end
  if last_token and next(written) then redis.call('SET', counter, int(last_token)) end
  for key, lock in pairs(to_call) do
    for i = 1, (count_turns(lock[1], lock[2])) do notify('granted', lock[2][i], key) end
  end
end
