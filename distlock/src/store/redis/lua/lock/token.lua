-- From header: now_us.

-- How far tokens may run ahead of the clock, in µs. They would fall by that much if the counter were lost.
local MAX_LEAD = 2000

-- Tokens follow the server's clock in microseconds, so they still rise after the counter is lost.
local function token_after(last)
  return math.max(now_us, last + 1)
end
