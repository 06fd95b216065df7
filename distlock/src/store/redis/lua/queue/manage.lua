-- From header: now_us. From prelude: int, ops. From queue/schedule: schedule, receipts_written. From
-- queue/timers: forget_timer, unschedule.

function ops.unschedule(k, owner, key)
  local waiting, messages, receipts, timers = unpack(KEYS, k, k + 3)
  local answer = redis.call('HGET', receipts, owner) or unschedule(waiting, messages, timers, key)
  redis.call('HSET', receipts, owner, answer)
  receipts_written[receipts] = true
  return tonumber(answer)
end

function ops.edit(k, id, change)
  local waiting, messages, _, dead = unpack(KEYS, k, k + 3)
  if redis.call('ZREM', change == 'cancel' and waiting or dead, id) == 0 then return 0 end
  forget_timer(messages, KEYS[k + 4], id)
  if change == 'revive' then
    redis.call('HDEL', messages, id .. ':attempts', id .. ':error')
    schedule(waiting, id, now_us)
  else
    redis.call('HDEL', messages, id, id .. ':attempts', id .. ':error')
  end
  return 1
end

-- Answers {ready, delayed, in flight, dead}.
function ops.count(k)
  local waiting, _, leased, dead = unpack(KEYS, k, k + 3)
  local function past(key) return redis.call('ZCOUNT', key, '-inf', int(now_us)) end
  local function future(key) return redis.call('ZCOUNT', key, '(' .. int(now_us), '+inf') end
  return {past(waiting) + past(leased), future(waiting), future(leased), redis.call('ZCARD', dead)}
end

-- Answers {{id, attempts, error, payload}, ...}: at most 100, and no more once they reach a megabyte.
function ops.list_dead(k, after)
  local _, messages, _, dead = unpack(KEYS, k, k + 3)
  local page, bytes = {}, 0
  for i, id in ipairs(redis.call('ZRANGEBYSCORE', dead, '(' .. after, '+inf', 'LIMIT', 0, 100)) do
    local attempts, reason, payload = unpack(redis.call('HMGET', messages, id .. ':attempts', id .. ':error', id))
    page[i] = {tonumber(id), tonumber(attempts) or 0, reason or '', payload or ''}
    bytes = bytes + #page[i][4]
    if bytes >= 1048576 then break end
  end
  return page
end
