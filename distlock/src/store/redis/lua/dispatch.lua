-- Ends every grouped script: runs the operations that have no answer yet, in order. An answer is a
-- number or an array. A string is an error, which fails that operation alone.
-- From header: replies. From prelude: ops, headings, read_heading, finish.
local index, key, next_key, arg = 1, 1, 1, 4
while ARGV[arg] do
  local op = headings[ARGV[arg]] or read_heading(ARGV[arg])
  local last = arg + op.args
  if op.keys > 0 then key, next_key = next_key, next_key + op.keys end
  if not replies[index] then
    local ok, reply = pcall(ops[op.name], key, unpack(ARGV, arg + 1, last))
    replies[index] = ok and reply or type(reply) == 'table' and reply.err or tostring(reply)
  end
  index, arg = index + 1, last + 1
end
if finish then finish() end
return replies
