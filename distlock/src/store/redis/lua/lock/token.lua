-- From header: now_us, which the caller must have set.

-- Tokens follow the server's clock in microseconds, so they still rise after the counter is lost.
local function token_after(last)
  return math.max(now_us, last + 1)
end
