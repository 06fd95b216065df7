-- Starts each joined script. There is no `#!lua` line, because Redis refuses such scripts outright when
-- it is out of memory, and leases must still be renewed and released then.
-- Each table and function costs every call time, so only what lock/take.lua needs is defined here.
local channel_prefix, client, label = ARGV[1], ARGV[2], ARGV[3]
local replies, time = {}, redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
