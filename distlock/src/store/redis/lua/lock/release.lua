-- From prelude: now, ops. From lock/state: the fields, tail, keep_if, load, is_of, find_holder.
-- From lock/grant: save, call_next.

-- Ends the owner's lease of that token. With 0, it ends every one, and the owner's place.
function ops.release(k, owner, token, linger)
  local key = KEYS[k]
  local holders, line, exists = load(key)
  if not holders then return 0 end
  local held, position = find_holder(holders, owner, token)
  if token == '0' then
    local function is_of_another(entry) return not is_of(entry, owner) end
    local before = #holders + #line
    if tail then tail.remove(k, owner) end
    if #keep_if(holders, is_of_another) + #keep_if(line, is_of_another) == before then return 0 end
    if tail then tail.refill(k, line) end
  elseif not held then
    -- It may have lingered until now, and no waiter knows that the lock is free.
    call_next(key, holders, line)
    return 0
  elseif linger == '0' then
    table.remove(holders, position)
  else
    -- With no owner, a late renewal cannot lengthen it.
    held[OWNER], held[DEADLINE] = '', now + linger
  end
  save(key, holders, line, exists)
  call_next(key, holders, line)
  return 1
end
