-- From prelude: now, int, ops. From record/steps: fields_of_steps, split, read_steps.
-- From record/begin: read, read_owner, MAX_READ, bytes_read. From record/finish: succeed.

-- What a person asks of a record. `inspect` and `triage` answer {'again'} when the call has read enough.

-- Answers {state, {the fields of a description}}.
function ops.inspect(k)
  if bytes_read > MAX_READ then return {'again', 0} end
  local key = KEYS[k]
  local fingerprint, attempt, holder, lease_end, result = read(key)
  if not attempt then return {'none', 0} end
  local has_failed, about, started, cause, allowed, pin, count =
    unpack(redis.call('HMGET', key, 'failed', 'about', 'started', 'cause', 'allowed', 'pinned', 'steps'))
  local state, time_left = result and not has_failed and 'done' or 'crashed', math.max(redis.call('PTTL', key), 0)
  if not result and lease_end > now then state, time_left = 'running', lease_end - now end
  local owner, has_ended = read_owner(holder)
  local steps, bytes = {}, 0
  if count then steps, bytes = read_steps(key, tonumber(count)) end
  for i = 2, #steps, 2 do steps[i] = string.sub(steps[i], 1, 1) end
  bytes_read = bytes_read + bytes + #(result or '')
  return {state, {attempt, time_left, owner, fingerprint, about or '', started, not has_ended and '' or cause,
    allowed == int(attempt) and 1 or 0, pin == 'last' and 1 or 0, steps}}
end

-- Answers {'failed'} for a key that belongs in the listing.
function ops.triage(k)
  if bytes_read > MAX_READ then return {'again', 0} end
  local version, fingerprint, attempt, lease_end, has_failed, pin, result =
    unpack(redis.pcall('HMGET', KEYS[k], 'v', 'fingerprint', 'attempt', 'until', 'failed', 'pinned', 'result'))
  bytes_read = bytes_read + #(result or '')
  if version ~= '1' or not (fingerprint and tonumber(attempt) and tonumber(lease_end)) then return {'damaged', 0} end
  local has_no_success = has_failed or not result and tonumber(lease_end) <= now
  return {has_no_success and pin ~= 'due' and 'failed' or 'fine', 0}
end

local function reopen_steps(key, count)
  local _, _, named = fields_of_steps(key, count)
  for i, stored in ipairs(redis.call('HMGET', key, unpack(named))) do
    local serial, value = split(stored)
    if value == '?' then redis.call('HSET', key, named[i], int(serial) .. ' -') end
  end
end

-- Answers {'done' | 'gone' | 'running' | 'changed', owner, whether it has succeeded}. A record that is damaged can
-- still be forgotten.
function ops.repair(k, seen_owner, had_succeeded, remedy, pinned_result_lasts, new_result)
  local key = KEYS[k]
  if redis.call('EXISTS', key) == 0 then return {'gone', '', 0} end
  local holder, lease_end, result, has_failed, attempt, retain, pin, steps =
    unpack(redis.pcall('HMGET', key, 'owner', 'until', 'result', 'failed', 'attempt', 'retain', 'pinned', 'steps'))
  if (tonumber(lease_end) or 0) > now then return {'running', '', 0} end
  local owner, has_succeeded = read_owner(holder or 'unknown'), result and not has_failed and 1 or 0
  if remedy == 'resolve' and has_succeeded == 1 and result == new_result then
    -- A repeat writes too, because WAIT covers only its own connection's writes.
    redis.call('PEXPIRE', key, retain)
    return {'done', '', 0}
  elseif owner ~= seen_owner or has_succeeded ~= tonumber(had_succeeded) then
    return {'changed', owner, has_succeeded}
  end

  if remedy == 'forget' then
    redis.call('DEL', key)
  elseif remedy == 'allow' then
    redis.call('HSET', key, 'allowed', attempt)
    redis.call('HDEL', key, 'result', 'failed')
    if steps then reopen_steps(key, tonumber(steps)) end
  else
    retain = pin and pinned_result_lasts or retain
    redis.call('PEXPIRE', key, retain)
    redis.call('HSET', key, 'retain', retain)
    -- Under another owner, so that an attempt which wakes learns that its own result is not stored.
    succeed(key, owner .. ':resolved', new_result, steps)
  end
  return {'done', '', 0}
end
