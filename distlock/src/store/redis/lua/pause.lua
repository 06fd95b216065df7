-- From prelude: ops.

-- While this key lasts, clients that connect take no lock. With a length of 0 it is only read.
-- Answers the time that it has left.
function ops.pause(k, millis)
  if millis ~= '0' then
    -- First, so that a Redis that is out of memory takes the write below.
    redis.call('DEL', KEYS[k])
    redis.call('SET', KEYS[k], '1', 'PX', millis)
  end
  return redis.call('PTTL', KEYS[k])
end
