-- From header: client, label.

-- Redisson's lock is a hash at the bare name, with a TTL and one field for its holder. Java counts
-- re-entries in its own field's value, and reads no other's. Ours has the grant's first token.
local function field_of(owner)
  return 'distlock:' .. client .. ':' .. owner .. ':' .. label
end

local function token_of(key, owner)
  return tonumber(redis.pcall('HGET', key, field_of(owner)))
end

local function holds(key, owner, token)
  return token_of(key, owner) == tonumber(token)
end
