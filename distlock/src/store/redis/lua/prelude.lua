-- Starts every script. There is no `#!lua` line, because Redis refuses such scripts outright when
-- it is out of memory, and leases must still be renewed and released then.
local channel_prefix, client, label = ARGV[1], ARGV[2], ARGV[3]

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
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

-- After the header, each operation in ARGV is its name, its number of keys, its number of arguments,
-- and those arguments. It runs as ops[name](the index of its first key, arguments...).
local ops, replies = {}, {}
-- Runs after the last operation.
local finish = nil
