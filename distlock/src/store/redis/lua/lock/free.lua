-- A script by itself, for a server that has no command for this. Each operation deletes its key if that
-- has the value which is its one argument, and answers 1 or 0.
local replies, freed = redis.call('MGET', unpack(KEYS)), {}
for i = 1, #KEYS do
  if replies[i] == ARGV[3 + 2 * i] then
    replies[i], freed[#freed + 1] = 1, KEYS[i]
  else
    replies[i] = 0
  end
end
if freed[1] then redis.call('DEL', unpack(freed)) end
return replies
