-- From header: client. From prelude: now, int, refuse, ops. From record/steps: read_steps.

-- A record is a hash; docs/formats.md describes its fields.

local function claim(key, me, fingerprint, attempt, ttl, retain, about)
  redis.call('HSET', key, 'v', '1', 'fingerprint', fingerprint, 'attempt', int(attempt), 'owner', me,
    'until', int(now + ttl), 'retain', retain, 'about', about, 'started', int(now))
  redis.call('PEXPIRE', key, int(ttl + retain))
  return attempt
end

-- Gives the owner in a record's field, and whether its attempt has ended.
local function read_owner(holder)
  local ended = string.match(holder or '', '^(.*):ended$')
  return ended or holder or '', ended ~= nil
end

-- New keys come in runs, and EXISTS alone is the cheaper way to find one. A call's first read is
-- always an HMGET, so no work starts under an ACL that would refuse its end.
local was_new = false

-- Gives the fingerprint, attempt, owner, lease's end and result, or nothing if there is no record.
local function read(key)
  if was_new and redis.call('EXISTS', key) == 0 then return end
  local version, fingerprint, attempt, holder, lease_end, result =
    unpack(redis.call('HMGET', key, 'v', 'fingerprint', 'attempt', 'owner', 'until', 'result'))
  -- Asked again, because in Kvrocks a key can expire during a script.
  was_new = not version and redis.call('EXISTS', key) == 0
  if was_new then return end
  attempt, lease_end = tonumber(attempt), tonumber(lease_end)
  if version ~= '1' or not (fingerprint and attempt and lease_end) then
    refuse('the idempotency record cannot be read: it is damaged, or in a newer format')
  end
  return fingerprint, attempt, holder, lease_end, result
end

-- Bounds the results that one call reads, and so its time and its answer. Redis cannot say a result's
-- size under the commands that users allow, so the one that passes the bound is read all the same.
local MAX_READ = 256 * 1024
local bytes_read, large = 0, {}

local function claim_again(key, me, fingerprint, attempt, ttl, retain, about)
  local count, is_pinned, kept_for = unpack(redis.call('HMGET', key, 'steps', 'pinned', 'retain'))
  claim(key, me, fingerprint, attempt, ttl, is_pinned and kept_for or retain, about)
  if not count then return attempt end
  local steps, bytes = read_steps(key, tonumber(count))
  bytes_read = bytes_read + bytes
  return {'resumed', {attempt, steps}}
end

-- A result of more bytes is left to ops.result. It is LARGE in store/mod.rs.
local LARGE = 64 * 1024
-- The letters among a call's flags.
local AT_MOST_ONCE, WAITS, IS_REPLICATED, CREATES = 'o', 'w', 'r', 'c'
local has = string.find

-- Answers the number of the attempt that it claimed, if there are no steps, or else {state, detail}.
function ops.begin(k, owner, fingerprint, ttl, retain, flags, about)
  local key, me = KEYS[k], client .. ':' .. owner
  if large[key] and large[key].fingerprint == fingerprint then return large[key].answer end
  if bytes_read > MAX_READ and redis.call('HGET', key, 'until') == '0' then return {'again', 0} end
  local theirs, attempt, holder, lease_end, result = read(key)
  if not theirs and not has(flags, CREATES) then return {'mismatch', 0} end
  if not theirs then return claim(key, me, fingerprint, 1, ttl, retain, about) end
  bytes_read = bytes_read + #(result or '')
  if theirs ~= fingerprint then return {'mismatch', 0} end
  -- The replicas may not have the result yet, and WAIT covers only its own connection's writes.
  if result and has(flags, IS_REPLICATED) then
    local time_left = redis.call('PTTL', key)
    if time_left > 0 then redis.call('PEXPIRE', key, int(time_left)) end
  end
  if result and #result > LARGE then
    large[key] = {fingerprint = fingerprint, answer = {'large', {holder or '', #result}}}
    return large[key].answer
  end
  if result then return {'done', result} end
  -- A repeat of the request that claimed it, or a late copy after that attempt ended.
  if holder == me then return claim_again(key, me, fingerprint, attempt, ttl, retain, about) end
  if holder == me .. ':ended' then return {'running', 0} end
  if lease_end > now then
    if has(flags, WAITS) then redis.pcall('HSET', key, 'waited', '1') end
    return {'running', lease_end - now}
  end
  local last_owner, has_ended = read_owner(holder)
  if has(flags, AT_MOST_ONCE) and redis.call('HGET', key, 'allowed') ~= int(attempt) then return {'blocked', last_owner} end
  if not has_ended then redis.call('HSET', key, 'cause', '') end
  return claim_again(key, me, fingerprint, attempt + 1, ttl, retain, about)
end

-- Answers {1, result} while the record is the one that `last_owner` ended.
function ops.result(k, last_owner)
  local _, _, holder, _, result = read(KEYS[k])
  return result and (holder or '') == last_owner and {1, result} or {0, ''}
end
