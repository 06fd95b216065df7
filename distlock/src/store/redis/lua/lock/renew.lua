ops.renew = {keys = 1, args = 3, run = function(k, owner, token, ttl)
  local holders, line = load(KEYS[k])
  local entry = find_holder(holders, owner, token)
  if not entry then return 0 end
  entry[DEADLINE] = math.max(entry[DEADLINE], now + ttl)
  save(KEYS[k], holders, line, true)
  return 1
end}
