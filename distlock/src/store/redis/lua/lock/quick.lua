-- From header: client, label, replies, now_us, read_clock. From lock/token: token_after.

-- Takes locks that are free and releases those that nobody else has touched, which is most calls. It
-- runs before the prelude. What it cannot answer is left to dispatch.lua.
do
  local values, counter = redis.call('MGET', unpack(KEYS)), KEYS[#KEYS]
  local head = 'dl0 ' .. client .. ' ' .. label .. ' '
  local arg, answered, last, token, freed = 4, 0, nil, nil, nil
  for i = 1, #KEYS - 1 do
    local heading, owner, value = ARGV[arg], ARGV[arg + 1], values[i]
    local is_seize, is_release = heading == 'seize 1 3', heading == 'release 1 3'
    if is_seize and not value then
      if not now_us then
        -- MGET does not tell a key of another type from none, hence EXISTS here and NX below.
        now_us, last = read_clock(), tonumber(values[#KEYS] or redis.call('EXISTS', counter) == 0 and 0)
      end
      if last then
        local next_token, ttl = token_after(token or last), ARGV[arg + 2]
        value = head .. owner .. string.format(' %d %d', next_token, math.floor(now_us / 1000) + ttl)
        local set = redis.pcall('SET', KEYS[i], value, 'NX', 'PX', ttl)
        if set and set.ok then token, replies[i], answered = next_token, next_token, answered + 1 end
      end
    elseif is_release and value then
      local token, linger = ARGV[arg + 2], ARGV[arg + 3]
      if linger == '0' and string.find(value, head .. owner .. ' ' .. token .. ' ', 1, true) == 1 then
        freed = freed or {}
        freed[#freed + 1], replies[i], answered = KEYS[i], 1, answered + 1
      end
    end
    arg = arg + 1 + ((is_seize or is_release) and 3 or string.match(heading, '%d+$'))
  end
  -- A refusal must not fail the grants above, which are stored. The releases meet it again in dispatch.lua.
  if freed and type(redis.pcall('DEL', unpack(freed))) ~= 'number' then
    for i = 1, #KEYS - 1 do
      -- No token is as low as a release's answer.
      if replies[i] == 1 then replies[i], answered = nil, answered - 1 end
    end
  end
  if token then redis.call('SET', counter, string.format('%d', token)) end
  if answered == #KEYS - 1 then return replies end
end
