-- From prelude: now, ops. From lock/state: the fields, load, find_holder. From lock/grant: save.

function ops.renew(k, owner, token, ttl)
  local holders, line = load(KEYS[k])
  local entry = find_holder(holders, owner, token)
  if not entry then return 0 end
  entry[DEADLINE] = math.max(entry[DEADLINE], now + ttl)
  save(KEYS[k], holders, line, true)
  return 1
end
