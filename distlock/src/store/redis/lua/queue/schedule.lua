-- From prelude: int, publish, finish.

-- A queue's keys are described in docs/formats.md. Its times are in microseconds.

-- For each queue, the earliest due time that this call has added.
local earliest = {}
-- Keys of receipts that this call has written.
local receipts_written = {}

local function schedule(waiting, id, due)
  redis.call('ZADD', waiting, int(due), id)
  earliest[waiting] = math.min(due, earliest[waiting] or due)
end

local function first_score(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

finish = function()
  -- Idle consumers sleep until the first message is due, so only a new first message is news.
  for waiting, due in pairs(earliest) do
    if (first_score(waiting) or 0) >= due then publish(waiting, '') end
  end
  -- Far longer than a client goes on resending.
  for key in pairs(receipts_written) do redis.call('PEXPIRE', key, 60000) end
end
