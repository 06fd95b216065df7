-- From header: client. From prelude: now, int, ops.

-- A record has `steps` of them. Each has its name at `name:<number>`, since the ACL allows no command
-- that lists fields, and at `step:<name>` the serial of its latest write, a space and its value.

-- The serial of a result, which nothing replaces.
local FINAL = 2 ^ 53

local function fields_of_steps(key, count)
  local numbered, named = {}, {}
  for i = 1, count do numbered[i] = 'name:' .. i end
  local names = redis.call('HMGET', key, unpack(numbered))
  for i = 1, count do named[i] = 'step:' .. names[i] end
  return names, numbered, named
end

local function split(stored)
  local space = string.find(stored, ' ', 1, true)
  return tonumber(string.sub(stored, 1, space - 1)), string.sub(stored, space + 1)
end

-- Gives {name, value, name, value, ...} and their size.
local function read_steps(key, count)
  local names, _, named = fields_of_steps(key, count)
  local steps, bytes = {}, 0
  for i, stored in ipairs(redis.call('HMGET', key, unpack(named))) do
    local _, value = split(stored)
    steps[2 * i - 1], steps[2 * i], bytes = names[i], value, bytes + #value
  end
  return steps, bytes
end

-- The fields of all steps, for deleting them.
local function all_fields(key, count)
  local _, numbered, named = fields_of_steps(key, count)
  for i = 1, count do named[count + i] = numbered[i] end
  return named
end

-- Answers 1, 0 if the attempt is no longer the owner's, or {the step's result} if it has another.
-- With a `pin`, `keep_for` is the record's retention until it has a result.
function ops.save_step(k, owner, name, serial, pin, keep_for, value)
  local key, field = KEYS[k], 'step:' .. name
  local holder, lease_end, retain, count, stored =
    unpack(redis.call('HMGET', key, 'owner', 'until', 'retain', 'steps', field))
  if holder ~= client .. ':' .. owner then return 0 end
  local pins, lease_left = pin ~= '', lease_end - now
  if pins and lease_left <= 0 then return 0 end
  if not stored then count = int((count or 0) + 1) end
  local function add(call)
    return call('HSET', key, 'steps', count, 'name:' .. count, name, field, serial .. ' ' .. value)
  end
  if not stored and not pins and type(add(redis.pcall)) == 'number' then return 1 end
  -- After this write a Redis that is out of memory takes the rest, and a repeat has one for WAIT.
  redis.call('PEXPIRE', key, int(math.max(lease_left, 0) + (pins and keep_for or retain)))
  if pins then redis.call('HSET', key, 'retain', keep_for, 'pinned', pin) end
  if not stored then
    add(redis.call)
    return 1
  end
  local last_serial, last_value = split(stored)
  if last_serial < tonumber(serial) then redis.call('HSET', key, field, serial .. ' ' .. value) end
  return last_serial == FINAL and last_value ~= value and {last_value} or 1
end
