-- From prelude: now_us, int, ops. From queue/schedule: schedule, receipts_written.

-- Ids follow the clock. A send takes more than a microsecond, so they never run ahead of it.
local last_id = now_us - 1

function ops.send(k, owner, delay, at, payload)
  local waiting, messages, receipts = KEYS[k], KEYS[k + 1], KEYS[k + 2]
  local id = redis.call('HGET', receipts, owner)
  if id then return tonumber(id) end
  repeat
    last_id = last_id + 1
    id = int(last_id)
  until redis.call('HSETNX', messages, id, payload) == 1
  schedule(waiting, id, math.max(now_us + delay, tonumber(at)))
  redis.call('HSET', receipts, owner, id)
  receipts_written[receipts] = true
  return last_id
end
