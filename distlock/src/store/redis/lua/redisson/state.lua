-- Redisson's lock is a hash at the bare name, with a TTL and one field for its holder.
local function field_of(owner)
  return 'distlock:' .. client .. ':' .. owner .. ':' .. label
end

local function holds(key, owner)
  return redis.pcall('HEXISTS', key, field_of(owner)) == 1
end
