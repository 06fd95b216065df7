-- From prelude: client, label, now, int, replies, headings, read_heading. From lock/token: token_after.

-- Takes locks that are free and releases those that nobody else has touched, which is most calls. It
-- runs before the rest of the script is even defined. What it cannot answer is left to dispatch.lua.
do
  local values, counter = redis.call('MGET', unpack(KEYS)), KEYS[#KEYS]
  -- MGET does not tell a key of another type from none, hence EXISTS here and NX below.
  local last = tonumber(values[#KEYS] or redis.call('EXISTS', counter) == 0 and 0)
  local head = 'dl0 ' .. client .. ' ' .. label .. ' '
  local arg, answered, token, freed, releases = 4, 0, nil, {}, {}
  for i = 1, #KEYS - 1 do
    local op, owner, value = headings[ARGV[arg]] or read_heading(ARGV[arg]), ARGV[arg + 1], values[i]
    if op.name == 'seize' then
      if last and not value then
        local next_token, ttl = token_after(token or last), ARGV[arg + 2]
        value = head .. owner .. string.format(' %d %d', next_token, now + ttl)
        local set = redis.pcall('SET', KEYS[i], value, 'NX', 'PX', ttl)
        if set and set.ok then token, replies[i], answered = next_token, next_token, answered + 1 end
      end
    elseif op.name == 'release' then
      local token, linger = ARGV[arg + 2], ARGV[arg + 3]
      if value and linger == '0' and string.find(value, head .. owner .. ' ' .. token .. ' ', 1, true) == 1 then
        freed[#freed + 1], releases[#freed + 1] = KEYS[i], i
      end
    end
    arg = arg + 1 + op.args
  end
  -- A refusal must not fail the grants above, which are stored.
  if freed[1] and type(redis.pcall('DEL', unpack(freed))) == 'number' then
    for _, i in ipairs(releases) do replies[i], answered = 1, answered + 1 end
  end
  if token then redis.call('SET', counter, int(token)) end
  if answered == #KEYS - 1 then return replies end
end
