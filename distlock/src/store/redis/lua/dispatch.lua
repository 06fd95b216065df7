-- Ends every grouped script: runs the operations that have no answer yet, in order. An answer is a
-- number or an array. A string is an error, which fails that operation alone.
local index, key, arg = 1, 1, 4
while ARGV[arg] do
  local op = ops[ARGV[arg]]
  if not replies[index] then
    local ok, reply = pcall(op.run, key, unpack(ARGV, arg + 1, arg + op.args))
    replies[index] = ok and reply or type(reply) == 'table' and reply.err or tostring(reply)
  end
  index, key, arg = index + 1, key + op.keys, arg + 1 + op.args
end
if finish then finish() end
return replies
