-- From header: channel_prefix, client. From prelude: now, ops.

-- Questions about the server. Each call has one operation, unless it says otherwise.

-- Writes every key. Answers whether the server lets a script touch a key that it did not declare.
function ops.mark(_, millis)
  -- First, so that a Redis that is out of memory takes the writes below.
  redis.call('DEL', KEYS[1])
  for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', millis) end
  -- Kvrocks raises this refusal even from redis.pcall.
  return pcall(redis.call, 'DEL', KEYS[1] .. ':undeclared') and 1 or 0
end

-- Answers how many of the keys were still there.
function ops.unmark()
  return redis.call('DEL', unpack(KEYS))
end

function ops.clock()
  return now
end

-- A renewal's first write, on a key that does not exist.
function ops.touch(k)
  return redis.call('PEXPIRE', KEYS[k], 1)
end

-- Sends this client a notice that means nothing. Answers whether the server took it.
function ops.notify()
  return type(redis.pcall('PUBLISH', channel_prefix .. client, 'probe')) == 'number' and 1 or 0
end

-- Which words of a command are keys, for a proxy that passes on nothing but scripts. A call may have many.
function ops.keys_of(_, ...)
  return redis.call('COMMAND', 'GETKEYS', ...)
end
