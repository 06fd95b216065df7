-- From header: channel_prefix. From prelude: publish, ops. From redisson/ops: fields_of, wake.

local OUR_FIELD = '^distlock:(%x+):(%d*):(.*)$'

local function last_token(counter)
  return tonumber(redis.call('GET', counter)) or 0
end

function ops.inspect(k)
  local field = fields_of(KEYS[k])[1]
  if not field then return {0, 0, {}} end
  local _, _, holder = string.match(field, OUR_FIELD)
  return {0, 0, {{holder or field, redis.call('PTTL', KEYS[k]), last_token(KEYS[k + 1]), false}}}
end

-- A plain RLock takes no token, so only its field tells it from the holder that was inspected.
function ops.force_release(k, newest, inspected)
  local key = KEYS[k]
  local field = fields_of(key)[1]
  if not field or last_token(KEYS[k + 1]) > tonumber(newest) then return 0 end
  local holder, owner, name = string.match(field, OUR_FIELD)
  if (name or field) ~= inspected then return 0 end
  redis.call('DEL', key)
  wake(key)
  if holder and owner ~= '' then
    publish(channel_prefix .. holder, 'revoked ' .. owner .. ' 0 0 0 0 ' .. key)
  end
  return 1
end
