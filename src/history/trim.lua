-- Drops a stream's oldest entries: those past their age, and as many more as its size needs.
--
-- KEYS: the stream.
-- ARGV: the age to keep in ms, the most bytes, and the ms after which an unused stream goes.
local stream, keep, most = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])

local oldest = math.max(redis.call('TIME')[1] * 1000 - keep, 0)
redis.call('XTRIM', stream, 'MINID', string.format('%.0f', oldest))
redis.call('PEXPIRE', stream, ARGV[3])

local size = redis.call('MEMORY', 'USAGE', stream, 'SAMPLES', 64) or 0
if size > most then
  local length = math.floor(redis.call('XLEN', stream) * most / size * 0.9)
  redis.call('XTRIM', stream, 'MAXLEN', math.max(length, 1))
end
return 0
