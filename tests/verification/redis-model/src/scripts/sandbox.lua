-- Builds what a script can see. Gives its globals, and the function that runs it.
local command, pack_values, unpack_values = ...
local error, pcall, tostring, type = error, pcall, tostring, type

-- Errors are raised here because one that is raised in Rust would reach Lua as userdata.
local function raise_if_refused(reply, refused)
  if refused then error(reply) end
  return reply
end

local function raise_unless(ok, ...)
  -- Level 2 is the tail call that led here.
  if not ok then error(..., 3) end
  return ...
end

local function with_error_as_text(ok, ...)
  if not ok and type((...)) == 'table' and type((...).err) == 'string' then return false, (...).err end
  return ok, ...
end

local function without_address(value)
  local kind = type(value)
  return (kind == 'table' or kind == 'function') and kind or tostring(value)
end

-- Its state is shared by the whole process.
math.random, math.randomseed = nil, nil

local visible = {
  redis = {
    call = function(...) return raise_if_refused(command(...)) end,
    pcall = function(...) return (command(...)) end,
  },
  cmsgpack = {
    pack = function(...) return raise_unless(pack_values(...)) end,
    unpack = function(bytes) return raise_unless(unpack_values(bytes)) end,
  },
  pcall = function(...) return with_error_as_text(pcall(...)) end,
  tostring = without_address,
}
for name in string.gmatch([[assert error getmetatable ipairs math next pairs rawequal rawget rawset
    select setmetatable string table tonumber type unpack xpcall]], '%a+') do
  visible[name] = _G[name]
end

setmetatable(visible, {__index = function(_, name)
  error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
end})
local globals = setmetatable({}, {
  __index = visible,
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})

return globals, function(script, keys, args)
  visible.KEYS, visible.ARGV = keys, args
  local ok, result = pcall(script)
  if ok or (type(result) == 'table' and result.err) then return result end
  return {err = 'ERR ' .. without_address(result)}
end
