-- From header: client, label, replies, now_us. From lock/token: MAX_LEAD, token_after.

-- Takes the locks that are free, which is most. It runs before the prelude, in a script whose operations
-- are all `seize`. What it does not answer is left to dispatch.lua.
do
  local counter, taken = KEYS[#KEYS], 0
  local last = tonumber(redis.pcall('GET', counter) or 0)
  if last and last < now_us + MAX_LEAD then
    for i = 1, #KEYS - 1 do
      local owner, ttl, token = ARGV[4 * i + 1], ARGV[4 * i + 2], token_after(last)
      -- The deadline follows from the token, so that free.rs knows the whole value.
      local deadline = math.floor(token / 1000) + ttl
      local value = 'dl0 ' .. client .. ' ' .. label .. string.format(' %s %d %d', owner, token, deadline)
      local set = redis.pcall('SET', KEYS[i], value, 'NX', 'PX', ttl)
      if set and set.ok then replies[i], last, taken = token, token, taken + 1 end
    end
  end
  if taken > 0 then redis.call('SET', counter, string.format('%d', last)) end
  if taken == #KEYS - 1 then return replies end
end
