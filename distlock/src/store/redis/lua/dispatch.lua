-- Ends every grouped script: runs the operations in order, and answers each. An answer is a number
-- or an array. A string is an error, which fails that operation alone.
local replies, key, arg = {}, 1, 4
while ARGV[arg] do
  local op = ops[ARGV[arg]]
  local ok, reply = pcall(op.run, key, unpack(ARGV, arg + 1, arg + op.args))
  if not ok then
    reply = type(reply) == 'table' and reply.err or tostring(reply)
  end
  replies[#replies + 1] = reply
  key, arg = key + op.keys, arg + 1 + op.args
end
if finish then finish() end
return replies
