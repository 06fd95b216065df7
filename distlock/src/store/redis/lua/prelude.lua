-- From header: now_us.

-- What the operations of every script share.
local now = math.floor(now_us / 1000)

-- Lua's own conversion of a number to text keeps only 14 digits.
local function int(number)
  return string.format('%d', number)
end

-- A user without channel permissions must not fail after its writes are made.
local function publish(channel, message)
  redis.pcall('PUBLISH', channel, message)
end

-- Fails one operation for a reason that trying again cannot mend.
local function refuse(reason)
  error('REFUSED ' .. reason, 0)
end

-- From ARGV[4] on, each operation is one word, 'name keys arguments' with two counts, and then
-- its arguments. It runs as ops[name](the index of its first key, arguments...). With a count of 0 it
-- shares the last keys that were given.
local ops, headings = {}, {}
-- A call has many operations and few kinds, so each heading is parsed once.
local function read_heading(word)
  local name, keys, args = string.match(word, '(%S+) (%d+) (%d+)')
  headings[word] = {name = name, keys = tonumber(keys), args = tonumber(args)}
  return headings[word]
end
-- Runs after the last operation.
local finish = nil
