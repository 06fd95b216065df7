-- From header: now_us. From prelude: now, refuse, ops. From lock/state: the fields, CROWD, tail, load.
-- From lock/grant: notify, save, call_next.

-- Answers {waiting clients, whether the line may have a tail, {{label, time left, token, age in µs}, ...}}.
function ops.inspect(k)
  local holders, line = load(KEYS[k])
  if not holders then refuse("the lock's key holds a foreign value that distlock did not write") end
  local described = {}
  for _, entry in ipairs(holders) do
    if not entry[IS_WAITING] then
      described[#described + 1] = {entry[LABEL], entry[DEADLINE] - now, entry[TOKEN], math.max(now_us - entry[TOKEN], 0)}
    end
  end
  local waiting = #holders - #described + #line + (tail and tail.count(k) or 0)
  return {waiting, #line >= CROWD and 1 or 0, described}
end

function ops.force_release(k, newest)
  local key = KEYS[k]
  local holders, line, exists = load(key)
  if not holders then return 0 end
  local spared, ended = {}, {}
  for _, entry in ipairs(holders) do
    table.insert(entry[TOKEN] > tonumber(newest) and spared or ended, entry)
  end
  save(key, spared, line, exists)
  for _, entry in ipairs(ended) do
    if entry[OWNER] ~= '' then notify('revoked', entry, key) end
  end
  call_next(key, spared, line)
  return math.min(#ended, 1)
end
