-- From header: client, now_us. From prelude: now, int. From lock/state: the fields, CROWD, tail, is_live.

-- The head of a line is in the lock's value, which each change rewrites whole. The tail has the two keys
-- after the lock's, where a place costs the same in a line of any length.
--
-- Those who joined a short line never refill the head. So it is filled to twice their number, and stays
-- too crowded for a newcomer to pass the tail.
local HEAD = 2 * CROWD
-- Bounds the work of one call on the places of dead waiters.
local MAX_MOVES = 256
-- For this many ms after one in the tail has found the head alive, the others take its word. The mark
-- is that the tail's keys outlast a new place.
local TRUST = 50
-- A head that lasts this many ms is still there when they next ask, after SLOW_REFRESH in lock.rs.
local LASTING = 1800 + TRUST

tail = {}

local function keep_keys(k, millis)
  redis.call('PEXPIRE', KEYS[k + 1], millis)
  redis.call('PEXPIRE', KEYS[k + 2], millis)
end

local function entry_of(k, waiter)
  local packed = redis.call('HGET', KEYS[k + 2], waiter)
  local entry = packed and cmsgpack.unpack(packed)
  return entry and is_live(entry) and entry
end

local function remove(k, waiter)
  redis.call('ZREM', KEYS[k + 1], waiter)
  redis.call('HDEL', KEYS[k + 2], waiter)
end

function tail.vouch(k, place, head_lasts)
  if head_lasts > LASTING then keep_keys(k, int(place + TRUST)) end
end

-- Renews a place without reading the lock, which costs several times as much. Answers whether it could.
function tail.refresh(k, entry)
  if redis.call('PTTL', KEYS[k + 2]) <= entry[DEADLINE] - now then return false end
  local waiter = client .. ':' .. entry[OWNER]
  local old = entry_of(k, waiter)
  return old and old[MODE] == entry[MODE] and redis.pcall('HSET', KEYS[k + 2], waiter, cmsgpack.pack(entry)) == 0
end

function tail.put(k, entry)
  local waiter, lasts = client .. ':' .. entry[OWNER], int(entry[DEADLINE] - now)
  -- First, so that a Redis that is out of memory takes the writes below.
  keep_keys(k, lasts)
  redis.call('HSET', KEYS[k + 2], waiter, cmsgpack.pack(entry))
  redis.call('ZADD', KEYS[k + 1], 'NX', int(now_us), waiter)
  keep_keys(k, lasts)
end

function tail.remove(k, owner)
  remove(k, client .. ':' .. owner)
end

-- Answers whether the head has changed.
function tail.refill(k, line)
  local before = #line
  for _ = 1, MAX_MOVES do
    local waiter = #line < HEAD and redis.call('ZRANGE', KEYS[k + 1], 0, 0)[1]
    if not waiter then break end
    line[#line + 1] = entry_of(k, waiter) or nil
    remove(k, waiter)
  end
  return #line > before
end

function tail.count(k)
  local count = 0
  for _, waiter in ipairs(redis.call('ZRANGE', KEYS[k + 1], 0, -1)) do
    count = count + (entry_of(k, waiter) and 1 or 0)
  end
  return count
end
