-- The script's only operation. Its arguments are the number of locks, an owner and a token for each,
-- and then each command as its length and its words. KEYS starts with the locks.
-- Answers {'lost'}, {'done', replies} or {'failed', commands that ran, error}.
-- From header: replies. From lock/state or redisson/state: holds.
local locks = tonumber(ARGV[5])
for i = 1, locks do
  if not holds(KEYS[i], ARGV[4 + 2 * i], ARGV[5 + 2 * i]) then return {'lost'} end
end

local arg = 6 + 2 * locks
while ARGV[arg] do
  local last = arg + ARGV[arg]
  local reply = redis.pcall(unpack(ARGV, arg + 1, last))
  if type(reply) == 'table' and reply.err then return {'failed', #replies, reply.err} end
  replies[#replies + 1] = reply
  arg = last + 1
end
return {'done', replies}
