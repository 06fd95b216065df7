-- From prelude: now_us.

-- Tokens follow the server's clock in microseconds, so they still rise after the counter is lost.
local function token_after(last)
  return math.max(now_us, last + 1)
end
