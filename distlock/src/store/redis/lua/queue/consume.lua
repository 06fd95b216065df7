-- From header: client, now_us. From prelude: int, ops. From queue/schedule: schedule, first_score. From
-- queue/watch: begin_watching, end_watching. From queue/timers: forget_timer.

-- A script that fails keeps its earlier writes, and one fails in a moving Cluster slot as soon as it
-- touches a key that it has emptied. So a message enters its new state before it leaves the old one.
local now_text = int(now_us)

-- Out of memory, Redis lets a script write on once it has tried to remove something. Consumers can
-- therefore still drain the queue.
local may_write = false

local function begin_writing(leased)
  may_write = may_write or redis.call('ZREM', leased, '')
end

-- Gives the id of the holder's message and the due time that it had, or nothing.
local function lease_of(messages, holder)
  return string.match(redis.call('HGET', messages, holder) or '', '^(%d+) (%d+)$')
end

-- Also deletes the fields in `...`.
local function end_lease(messages, leased, holder, ...)
  redis.call('HDEL', messages, holder, ...)
  redis.call('ZREM', leased, holder)
end

local function attempts_of(messages, id)
  return tonumber(redis.call('HGET', messages, id .. ':attempts')) or 0
end

local function bury(messages, dead, id, reason)
  redis.call('ZADD', dead, id, id)
  redis.call('HSET', messages, id .. ':error', reason)
end

-- The due time of a suspect: a message that has one attempt left, and whose last consumer died.
local SUSPECT = 0

local reclaimed = {}

local function reclaim(waiting, messages, leased, dead, max_attempts, reason)
  if reclaimed[leased] then return end
  reclaimed[leased] = true
  local expired = redis.call('ZRANGEBYSCORE', leased, '-inf', now_text, 'WITHSCORES', 'LIMIT', 0, 64)
  for i = 1, #expired, 2 do
    begin_writing(leased)
    local id = lease_of(messages, expired[i])
    local attempts_left = id and max_attempts - attempts_of(messages, id)
    if id and attempts_left <= 0 then
      bury(messages, dead, id, reason)
    elseif id then
      schedule(waiting, id, attempts_left == 1 and SUSPECT or tonumber(expired[i + 1]))
    end
    end_lease(messages, leased, expired[i])
  end
end

-- The payloads in this call's answer. Past a megabyte, further takers are told to ask again.
local bytes_taken = 0

local function read_message(messages, id)
  local attempts, payload, key = unpack(redis.call('HMGET', messages, id .. ':attempts', id, id .. ':key'))
  bytes_taken = bytes_taken + #(payload or '')
  return tonumber(attempts) or 0, payload or '', key
end

-- Answers {id, attempt, payload}, {0, time until there may be a message or -1, ''},
-- {0, time to stand by, 'standby'} or {0, 0, 'suspect'}. With a watcher come the two keys of queue/watch.lua.
function ops.take(k, owner, ttl, max_attempts, reason, has_company, watcher)
  local waiting, messages, leased, dead, timers = unpack(KEYS, k, k + 4)
  local holder = client .. ':' .. owner
  reclaim(waiting, messages, leased, dead, tonumber(max_attempts), reason)

  -- A repeat of a request whose reply was lost.
  local ours = lease_of(messages, holder)
  if ours then
    local attempts, payload = read_message(messages, ours)
    return {tonumber(ours), attempts, payload}
  end

  local id, due = unpack(redis.call('ZRANGE', waiting, 0, 0, 'WITHSCORES'))
  due = tonumber(due) or math.huge
  if due > now_us or bytes_taken >= 1048576 then
    local pause = watcher and due > now_us and begin_watching(k + 5, watcher)
    if pause then return {0, pause * 1000, 'standby'} end
    local soonest = math.min(due, first_score(leased) or math.huge)
    return {0, soonest == math.huge and -1 or math.max(soonest - now_us, 0), ''}
  end
  if due == SUSPECT and has_company == '1' then return {0, 0, 'suspect'} end
  local attempts, payload, key = read_message(messages, id)
  begin_writing(leased)
  redis.call('ZADD', leased, int(now_us + ttl * 1000), holder)
  redis.call('HSET', messages, id .. ':attempts', int(attempts + 1), holder, id .. ' ' .. int(due))
  redis.call('ZREM', waiting, id)
  if key then forget_timer(messages, timers, id) end
  -- While messages are due, each consumer that is called calls two more.
  if watcher then end_watching(k + 5, watcher, (first_score(waiting) or math.huge) <= now_us and 2 or 1) end
  return {tonumber(id), attempts + 1, payload}
end

function ops.renew(k, owner, _, ttl)
  local leased, holder = KEYS[k], client .. ':' .. owner
  if (tonumber(redis.call('ZSCORE', leased, holder)) or 0) <= now_us then return 0 end
  begin_writing(leased)
  redis.call('ZADD', leased, int(now_us + ttl * 1000), holder)
  return 1
end

function ops.conclude(k, owner, meant, verdict, detail)
  local waiting, messages, leased, dead = unpack(KEYS, k, k + 3)
  local holder = client .. ':' .. owner
  local id, due = lease_of(messages, holder)
  if not id or (meant ~= id and meant ~= '0') then return 0 end
  if verdict == 'done' then
    end_lease(messages, leased, holder, id, id .. ':attempts')
    return 1
  end
  begin_writing(leased)
  if verdict == 'retry' then
    schedule(waiting, id, now_us + detail)
  elseif verdict == 'dead' then
    bury(messages, dead, id, detail)
  else
    schedule(waiting, id, tonumber(due))
    redis.call('HINCRBY', messages, id .. ':attempts', -1)
  end
  end_lease(messages, leased, holder)
  return 1
end
