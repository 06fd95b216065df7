-- Starts every script. There is no `#!lua` line, because Redis refuses such scripts outright when
-- it is out of memory, and leases must still be renewed and released then.
-- Each table and function costs every call time, so only what lock/quick.lua needs is defined here.
local channel_prefix, client, label = ARGV[1], ARGV[2], ARGV[3]
local replies, now_us = {}, nil

local function read_clock()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end
