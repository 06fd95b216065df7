-- From header: client. From prelude: now, int, publish, ops. From record/steps: all_fields.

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

local function succeed(key, owner, result, steps)
  redis.call('HSET', key, 'owner', owner .. ':ended', 'until', '0', 'result', result)
  local of_steps = steps and all_fields(key, tonumber(steps)) or {}
  redis.call('HDEL', key, 'about', 'started', 'cause', 'allowed', 'failed', 'steps', 'pinned', unpack(of_steps))
end

-- An owner whose lease ran out may still finish, as long as nobody has taken over.
function ops.finish(k, owner, ending, keep_result_for, cause, result)
  local key, me = KEYS[k], client .. ':' .. owner
  local holder, attempt, retain, waited, steps, allowed =
    unpack(redis.call('HMGET', key, 'owner', 'attempt', 'retain', 'waited', 'steps', 'allowed'))
  if holder ~= me and holder ~= me .. ':ended' then return 0 end
  -- A repeat writes too, because WAIT covers only its own connection's writes.
  redis.call('PEXPIRE', key, result and keep_result_for or retain)
  if holder ~= me then return 1 end

  if ending == 'done' then
    succeed(key, me, result, steps)
  elseif ending == 'failed' or ending == 'crashed' then
    redis.call('HSET', key, 'owner', me .. ':ended', 'until', '0', 'cause', cause)
    -- A failure that comes after a person has allowed a retry must not stand in its way.
    if result and allowed ~= attempt then redis.call('HSET', key, 'result', result, 'failed', '1') end
  elseif attempt == '1' then
    redis.call('DEL', key)
  else
    local earlier = int(attempt - 1)
    local count = ending == 'unstarted' and earlier or attempt
    redis.call('HSET', key, 'owner', me .. ':ended', 'until', '0', 'attempt', count)
    -- An attempt that did nothing has not used a permission.
    if allowed == earlier or allowed == attempt then redis.call('HSET', key, 'allowed', count) end
  end
  if waited then publish(key, '') end
  return 1
end
