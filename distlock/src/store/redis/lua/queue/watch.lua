-- From header: client. From prelude: now, int, publish, ops.

-- Of a queue's idle consumers, two watch for messages. The others stand by until they are called. Each
-- is in one of two sorted sets, by the time when it is taken for dead; `k` is the first of those keys.
local WATCHERS = 2
-- A watcher looks at least once a second. Standbys look less often the more they are, in case the
-- watchers have died.
local WATCH, PAUSE_EACH, MIN_PAUSE, MAX_PAUSE, GRACE = 1000, 100, 1000, 10000, 1500

local function count_living(key)
  return redis.call('ZCOUNT', key, '(' .. int(now), '+inf')
end

local function enlist(key, member, pause, longest)
  local dead = redis.call('ZRANGEBYSCORE', key, '-inf', int(now), 'LIMIT', 0, 16)
  if dead[1] then redis.call('ZREM', key, unpack(dead)) end
  redis.call('ZADD', key, int(now + pause + GRACE), member)
  redis.call('PEXPIRE', key, int(longest + GRACE))
end

local function strike_off(k, member)
  redis.call('ZREM', KEYS[k], member)
  redis.call('ZREM', KEYS[k + 1], member)
end

-- Gives how long to stand by, or nothing if it is to watch.
local function begin_watching(k, watcher)
  local member = client .. ':' .. watcher
  strike_off(k, member)
  if count_living(KEYS[k]) < WATCHERS then return enlist(KEYS[k], member, WATCH, WATCH) end
  local pause = math.min(math.max(count_living(KEYS[k + 1]) * PAUSE_EACH, MIN_PAUSE), MAX_PAUSE)
  enlist(KEYS[k + 1], member, pause, MAX_PAUSE)
  return pause
end

-- If it was the last, calls this many standbys: those that are likeliest to be alive.
local function end_watching(k, watcher, successors)
  strike_off(k, client .. ':' .. watcher)
  if count_living(KEYS[k]) > 0 then return end
  for _, member in ipairs(redis.call('ZRANGE', KEYS[k + 1], -successors, -1)) do
    redis.call('ZREM', KEYS[k + 1], member)
    publish(KEYS[k + 1] .. ':' .. member, '')
  end
end

function ops.stop_watching(k, watcher)
  end_watching(k, watcher, 1)
  return 1
end
