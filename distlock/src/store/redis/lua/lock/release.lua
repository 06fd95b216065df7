-- From prelude: now, ops. From lock/state: the fields, load, find. From lock/grant: promote, save.

function ops.release(k, owner, linger)
  local key = KEYS[k]
  local holders, line, exists = load(key)
  if not holders then return 0 end
  local held, position = find(holders, owner)
  if not held then
    position = select(2, find(line, owner))
    if not position then return 0 end
    table.remove(line, position)
  elseif linger == '0' then
    table.remove(holders, position)
  else
    -- With no owner, a late renewal cannot lengthen it.
    held[OWNER], held[DEADLINE] = '', now + linger
  end
  save(key, holders, line, exists, promote(key, holders, line))
  return held and 1 or 0
end
