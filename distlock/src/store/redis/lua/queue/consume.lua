-- Each path here first removes something. Out of memory, Redis lets a script that has done so write
-- on, so consumers can still drain the queue.
local now_text = int(now_us)

-- Ends a lease. Gives its message's id and the due time that it had, or nothing if there is no lease.
local function end_lease(messages, leased, holder)
  if redis.call('ZREM', leased, holder) == 0 then return end
  return string.match(redis.call('HGET', messages, holder) or '', '^(%d+) (%d+)$')
end

local function bury(messages, dead, id, reason)
  redis.call('ZADD', dead, id, id)
  redis.call('HSET', messages, id .. ':error', reason)
end

local reclaimed = {}

local function reclaim(waiting, messages, leased, dead, max_attempts, reason)
  if reclaimed[leased] then return end
  reclaimed[leased] = true
  local expired = redis.call('ZRANGEBYSCORE', leased, '-inf', now_text, 'WITHSCORES', 'LIMIT', 0, 64)
  for i = 1, #expired, 2 do
    local id = end_lease(messages, leased, expired[i])
    redis.call('HDEL', messages, expired[i])
    if id and (tonumber(redis.call('HGET', messages, id .. ':attempts')) or 0) >= max_attempts then
      bury(messages, dead, id, reason)
    elseif id then
      schedule(waiting, id, tonumber(expired[i + 1]))
    end
  end
end

-- Answers {id, attempt, payload}, or {0, time until there may be a message or -1, ''}.
ops.take = {keys = 4, args = 4, run = function(k, owner, ttl, max_attempts, reason)
  local waiting, messages, leased, dead = unpack(KEYS, k, k + 3)
  local holder = client .. ':' .. owner
  reclaim(waiting, messages, leased, dead, tonumber(max_attempts), reason)

  local id, due = unpack(redis.call('ZRANGE', waiting, 0, 0, 'WITHSCORES'))
  local ours, payload, attempts = unpack(redis.call('HMGET', messages, holder, id or '', (id or '') .. ':attempts'))
  if ours then
    -- A repeat of a request whose reply was lost.
    id = string.match(ours, '^%d+')
    payload, attempts = unpack(redis.call('HMGET', messages, id, id .. ':attempts'))
    return {tonumber(id), tonumber(attempts) or 1, payload or ''}
  end
  due = tonumber(due)
  if not due or due > now_us then
    local lease_end = first_score(leased)
    local next = math.min(due or math.huge, lease_end or math.huge)
    return {0, next == math.huge and -1 or math.max(next - now_us, 0), ''}
  end
  attempts = (tonumber(attempts) or 0) + 1
  redis.call('ZREM', waiting, id)
  redis.call('ZADD', leased, int(now_us + ttl * 1000), holder)
  redis.call('HSET', messages, id .. ':attempts', int(attempts), holder, id .. ' ' .. int(due))
  return {tonumber(id), attempts, payload or ''}
end}

ops.renew = {keys = 1, args = 3, run = function(k, owner, _, ttl)
  local leased, holder = KEYS[k], client .. ':' .. owner
  if (tonumber(redis.call('ZSCORE', leased, holder)) or 0) <= now_us then return 0 end
  redis.call('ZREM', leased, holder)
  redis.call('ZADD', leased, int(now_us + ttl * 1000), holder)
  return 1
end}

ops.conclude = {keys = 4, args = 3, run = function(k, owner, verdict, detail)
  local waiting, messages, leased, dead = unpack(KEYS, k, k + 3)
  local holder = client .. ':' .. owner
  local id, due = end_lease(messages, leased, holder)
  if not id then return 0 end
  if verdict == 'done' then
    redis.call('HDEL', messages, holder, id, id .. ':attempts')
    return 1
  end
  redis.call('HDEL', messages, holder)
  if verdict == 'retry' then
    schedule(waiting, id, now_us + detail)
  elseif verdict == 'dead' then
    bury(messages, dead, id, detail)
  else
    redis.call('HINCRBY', messages, id .. ':attempts', -1)
    schedule(waiting, id, tonumber(due))
  end
  return 1
end}
