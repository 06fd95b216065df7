-- From prelude: int, publish, refuse, ops. From redisson/state: field_of, token_of, holds.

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
local function wake(key)
  local channel = 'redisson_lock__channel:' .. (string.find(key, '{', 1, true) and key or '{' .. key .. '}')
  publish(channel, '0')
  redis.pcall('SPUBLISH', channel, '0')
end

local function extend(key, ttl)
  redis.call('PEXPIRE', key, int(math.max(tonumber(ttl), redis.call('PTTL', key))))
end

function ops.acquire(k, owner, _, count, _, _, ttl)
  local key = KEYS[k]
  local token = token_of(key, owner)
  if token then
    -- A repeat. How many more tokens the first request took is not kept.
    count = 1
  elseif fields_of(key)[1] then
    return {0, redis.call('PTTL', key), 0}
  else
    token = redis.call('INCRBY', KEYS[k + 1], count) - count + 1
    redis.call('HSET', key, field_of(owner), int(token))
  end
  extend(key, ttl)
  return {token, tonumber(count), 1}
end

function ops.renew(k, owner, token, ttl)
  if not holds(KEYS[k], owner, token) then return 0 end
  extend(KEYS[k], ttl)
  return 1
end

function ops.release(k, owner, _, linger)
  local key = KEYS[k]
  if not token_of(key, owner) then return 0 end
  if linger == '0' then
    -- Java's read-write lock gets in beside any holder, and its fields must stay.
    redis.call('HDEL', key, field_of(owner))
  else
    redis.call('PEXPIRE', key, linger)
    redis.call('HSET', key, field_of(''), 1)
    redis.call('HDEL', key, field_of(owner))
  end
  -- Also when it lingers: waiters sleep for the time that they last saw it had left.
  wake(key)
  return 1
end
