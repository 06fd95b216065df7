-- From header: now_us. From prelude: int, ops. From queue/schedule: schedule, receipts_written. From
-- queue/timers: unschedule.

-- Ids follow the clock. A send takes more than a microsecond, so they never run ahead of it.
local last_id = now_us - 1

-- With a key comes the queue's set of timers.
function ops.send(k, owner, delay, at, payload, key)
  local waiting, messages, receipts = KEYS[k], KEYS[k + 1], KEYS[k + 2]
  local id = redis.call('HGET', receipts, owner)
  -- A repeat writes too, because WAIT covers only its own connection's writes.
  receipts_written[receipts] = true
  if id then return tonumber(id) end
  repeat
    last_id = last_id + 1
    id = int(last_id)
  until redis.call('HSETNX', messages, id, payload) == 1
  local due = math.max(now_us + delay, tonumber(at))
  schedule(waiting, id, due)
  if key then
    local timers = KEYS[k + 3]
    -- The new one first: in a moving Cluster slot, a script fails at a key that it has emptied.
    redis.call('ZADD', timers, int(due), id)
    unschedule(waiting, messages, timers, key)
    redis.call('HSET', messages, 'key:' .. key, id, id .. ':key', key)
  end
  redis.call('HSET', receipts, owner, id)
  return last_id
end
