-- From header: client. From prelude: now.

-- A lock is one string, which a moving slot cannot split. Its general form is 'dl1', then two
-- MessagePack arrays, the holders and the line. Each entry of either array has these fields:
local CLIENT, OWNER, MODE, DEADLINE, TOKEN, COUNT, LABEL, TTL, ROUND, ASKED = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
-- Only version 0.1 reads ASKED. A waiter has one more field, which is 1. Version 0.1 moves a waiter whose
-- turn has come among the holders, as an offer, and only that field tells it from them.
local IS_WAITING = 11
-- A mode is one of these, or a semaphore's number of permits.
local EXCLUSIVE, READ = 0, -1

-- A newcomer goes to the line's tail once this many stand in its head.
local CROWD = 8
-- Set by lock/tail.lua, in the script for calls that name the tail's keys.
local tail = nil

local function keep_if(entries, is_kept)
  local kept, count = 0, #entries
  for i = 1, count do
    if is_kept(entries[i]) then kept, entries[kept + 1] = kept + 1, entries[i] end
  end
  for i = count, kept + 1, -1 do entries[i] = nil end
  return entries
end

local function is_live(entry)
  return entry[DEADLINE] > now
end

-- The locks that this call has written, as {holders, line}. Unpacking and packing costs time for each
-- holder, so further operations on such a lock work on this, and it is written once more at the end.
local written = {}

-- The short form that take.lua writes, for one exclusive holder and no line.
local function load_short(value)
  local holder, name, owner, token, deadline = string.match(value, '^dl0 (%x+) (.*) (%d+) (%d+) (%d+)$')
  if not holder then return nil end
  return keep_if({{holder, owner, EXCLUSIVE, tonumber(deadline), tonumber(token), 1, name, 0, 1, now}}, is_live), {}, true
end

-- Gives the live holders, the live waiters and whether the key exists; or nil for a foreign value.
local function load(key)
  local state = written[key]
  if state then return state[1], state[2], true end
  local value = redis.pcall('GET', key)
  if not value then return {}, {}, false end
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then error(value.err, 0) end
  if type(value) ~= 'string' then return nil end
  if string.sub(value, 1, 3) ~= 'dl1' then return load_short(value) end
  local ok, holders, line = pcall(cmsgpack.unpack, string.sub(value, 4))
  if not ok or type(holders) ~= 'table' or type(line) ~= 'table' then return nil end
  return keep_if(holders, is_live), keep_if(line, is_live), true
end

local function is_of(entry, owner)
  return entry[OWNER] == owner and entry[CLIENT] == client
end

local function find(entries, owner)
  for i = 1, #entries do
    if entries[i][OWNER] == owner and entries[i][CLIENT] == client then return entries[i], i end
  end
end

-- An owner can have many leases, each with its own token.
local function find_holder(holders, owner, token)
  token = tonumber(token)
  for i = 1, holders and #holders or 0 do
    if holders[i][TOKEN] == token and is_of(holders[i], owner) then return holders[i], i end
  end
end

local function holds(key, owner, token)
  return find_holder((load(key)), owner, token)
end
