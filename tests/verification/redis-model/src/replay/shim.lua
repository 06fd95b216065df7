-- Runs a script on virtual time. The last three arguments are the script's source, the time in
-- microseconds, and how many milliseconds later than virtual deadlines the real ones are.
local shift, now_us, source = tonumber(table.remove(ARGV)), tonumber(table.remove(ARGV)), table.remove(ARGV)
local shifted_now = math.floor(now_us / 1000) + shift

local function int(number)
  return string.format('%d', number)
end

-- Gives nothing for a TTL that the server refuses, or that deletes the key, whatever its clock says.
local function deadline_after(ttl)
  if type(ttl) == 'number' then ttl = string.format('%.17g', ttl) end
  if type(ttl) == 'string' and #ttl <= 15 and string.find(ttl, '^[1-9]%d*$') then return int(shifted_now + ttl) end
end

local function is(word, keyword)
  return type(word) == 'string' and string.upper(word) == keyword
end

local function on_virtual_time(send)
  return function(...)
    local words, count = {...}, select('#', ...)
    local name = words[1]
    if is(name, 'PEXPIRE') and deadline_after(words[3]) then
      words[1], words[3] = 'PEXPIREAT', deadline_after(words[3])
    elseif is(name, 'SET') then
      for i = 4, count - 1 do
        if is(words[i], 'PX') and deadline_after(words[i + 1]) then
          words[i], words[i + 1] = 'PXAT', deadline_after(words[i + 1])
        end
      end
    end

    local reply = send(unpack(words, 1, count))
    if type(reply) == 'table' and reply.err then return reply end
    if is(name, 'TIME') then return {int(math.floor(now_us / 1000000)), int(now_us % 1000000)} end
    if is(name, 'PTTL') and reply >= 0 then return redis.call('PEXPIRETIME', words[2]) - shifted_now end
    if is(name, 'PUBLISH') or is(name, 'SPUBLISH') then redis.call('RPUSH', 'replay:published', words[2], words[3]) end
    return reply
  end
end

-- On the source's first line, so that errors keep their line numbers.
local script = assert(loadstring('local redis = ...; ' .. source, '@user_script'))
return script({call = on_virtual_time(redis.call), pcall = on_virtual_time(redis.pcall)})
