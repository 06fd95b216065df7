-- The operations of lock/*.lua on Redisson's layout, with the same arguments and answers.

-- Gives the lock's fields, which are none if it is free. A hash with no TTL, or with a value that is
-- no hold count, is the user's data.
local function fields_of(key)
  local entries = redis.pcall('HGETALL', key)
  if entries.err and not string.find(entries.err, 'WRONGTYPE') then error(entries.err, 0) end
  if entries.err or (entries[1] and (redis.call('PTTL', key) < 0 or not tonumber(entries[2]))) then
    refuse("the lock's key holds a foreign value; in Redisson mode the key is the bare name")
  end
  return entries
end

-- In Cluster on Redis 7 and later, Redisson listens on a sharded channel, and elsewhere on a plain one.
local function unlock(key)
  redis.call('DEL', key)
  local channel = 'redisson_lock__channel:' .. (string.find(key, '{', 1, true) and key or '{' .. key .. '}')
  publish(channel, '0')
  redis.pcall('SPUBLISH', channel, '0')
end

local function extend(key, ttl)
  redis.call('PEXPIRE', key, int(math.max(tonumber(ttl), redis.call('PTTL', key))))
end

-- A repeated request takes fresh tokens, which is harmless: the first ones were never seen.
ops.acquire = {keys = 2, args = 6, run = function(k, owner, _, ttl, count)
  local key = KEYS[k]
  if fields_of(key)[1] and not holds(key, owner) then return {0, 0, redis.call('PTTL', key)} end
  local last = redis.call('INCRBY', KEYS[k + 1], count)
  redis.call('HSET', key, field_of(owner), 1)
  extend(key, ttl)
  return {last - count + 1, tonumber(count), tonumber(ttl)}
end}

ops.renew = {keys = 1, args = 3, run = function(k, owner, _, ttl)
  if not holds(KEYS[k], owner) then return 0 end
  extend(KEYS[k], ttl)
  return 1
end}

ops.release = {keys = 2, args = 2, run = function(k, owner, linger)
  local key = KEYS[k]
  if not holds(key, owner) then return 0 end
  if linger == '0' then
    unlock(key)
  else
    redis.call('PEXPIRE', key, linger)
    redis.call('HSET', key, field_of(''), 1)
    redis.call('HDEL', key, field_of(owner))
  end
  return 1
end}
