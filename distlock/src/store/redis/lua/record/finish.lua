-- From header: client. From prelude: now, int, publish, ops. From record/steps: delete_steps.

-- Out of memory, Redis refuses HSET as a script's first write but not after a PEXPIRE. So an attempt
-- that has begun can still renew its lease and store its result.

function ops.renew(k, owner, _, ttl)
  local key = KEYS[k]
  local holder, lease_end, retain = unpack(redis.call('HMGET', key, 'owner', 'until', 'retain'))
  if holder ~= client .. ':' .. owner or tonumber(lease_end) <= now then return 0 end
  redis.call('PEXPIRE', key, int(ttl + retain))
  redis.call('HSET', key, 'until', int(now + ttl))
  return 1
end

-- An owner whose lease ran out may still finish, as long as nobody has taken over.
function ops.finish(k, owner, ending, keep_result_for, result)
  local key, me = KEYS[k], client .. ':' .. owner
  local holder, attempt, retain, waited, steps =
    unpack(redis.call('HMGET', key, 'owner', 'attempt', 'retain', 'waited', 'steps'))
  if holder ~= me and holder ~= me .. ':ended' then return 0 end
  -- A repeat writes too, because WAIT covers only its own connection's writes.
  redis.call('PEXPIRE', key, result and keep_result_for or retain)
  if holder ~= me then return 1 end

  if result then
    if ending == 'failed' then redis.call('HSET', key, 'failed', '1') end
    redis.call('HSET', key, 'owner', me .. ':ended', 'until', '0', 'result', result)
    if steps and ending == 'done' then delete_steps(key, tonumber(steps)) end
  elseif ending ~= 'crashed' and attempt == '1' then
    redis.call('DEL', key)
  else
    attempt = ending == 'unstarted' and int(attempt - 1) or attempt
    redis.call('HSET', key, 'owner', me .. ':ended', 'until', '0', 'attempt', attempt)
  end
  if waited then publish(key, '') end
  return 1
end

function ops.forget(k, last_owner)
  local key = KEYS[k]
  if redis.call('EXISTS', key) == 0 then return {'gone', ''} end
  local fields = redis.pcall('HMGET', key, 'owner', 'until')
  local holder = fields[1] or 'unknown'
  if (tonumber(fields[2]) or 0) > now then return {'running', ''} end
  if holder ~= last_owner then return {'kept', holder} end
  redis.call('DEL', key)
  return {'gone', ''}
end
