-- Checks a fence against its lock's mark, raises the mark, and runs the command, if there is one.
--
-- KEYS: the marks, the lock's tripwire, and the command's keys.
-- ARGV: the lock's name, the fence, the pool's namespace or nothing, and the command.
--
-- The marks are one hash in the data's own database, and a stored format:
--   lock:<name>  "<highest fence> <Unix seconds of its last use, to the hour>"
--   floor        the highest fence among the marks that were dropped
--   sweep        "<HSCAN cursor> <Unix seconds before which the sweep rests>"
-- namespace.lua adds further fields.
-- luacheck: read globals in_namespace
-- Fences are passed on as text, since Lua prints numbers with 14 digits.
local HOUR, DAY = 3600, 86400
local marks, tripwire = KEYS[1], KEYS[2]
local field, fence = 'lock:' .. ARGV[1], ARGV[2]

local function pair(text)
  return string.match(text or '', '^(%d+) (%d+)$')
end

-- Looks at more marks than one call can add, so the hash never outgrows the sweep.
local function sweep(cursor, floor, now)
  local page = redis.call('HSCAN', marks, cursor, 'MATCH', '*:*', 'COUNT', 32)
  for i = 1, #page[2], 2 do
    local mark, used = pair(page[2][i + 1])
    if mark and now - used > DAY + HOUR then
      if tonumber(mark) > tonumber(floor) then
        floor = mark
        redis.call('HSET', marks, 'floor', floor)
      end
      redis.call('HDEL', marks, page[2][i])
    end
  end
  redis.call('HSET', marks, 'sweep', page[1] .. ' ' .. (page[1] == '0' and now + HOUR or 0))
end

local stored = redis.call('HMGET', marks, field, 'floor', 'sweep')
local mark, used = pair(stored[1])
local floor = stored[2] or '0'
if stored[1] and not mark then return {err = 'ERR the fence mark of this lock is damaged'} end
local lowest, has_seen, store = mark or floor, mark, nil
if ARGV[3] ~= '' then
  local own
  lowest, own, store = in_namespace(ARGV[3], ARGV[1], mark, floor)
  mark, used = pair(own)
end
if tonumber(fence) < tonumber(lowest) then
  local seen = has_seen and ', which this shard has seen'
    or ', under which this shard has forgotten'
  return {err = 'STALE fence ' .. fence .. ' is below ' .. string.match(lowest, '^0*(%d+)') .. seen}
end

local now = tonumber(redis.call('TIME')[1])
if fence ~= mark or now - used > HOUR then
  local written = store and store(fence, ' ' .. now)
    or redis.pcall('HSET', marks, field, fence .. ' ' .. now)
  if type(written) == 'table' then return written end
  if fence ~= mark then
    -- Aborts the transactions that an earlier holder has had checked but has not yet run.
    redis.call('SET', tripwire, '')
    redis.call('DEL', tripwire)
  end
  local cursor, rest = pair(stored[3])
  if now >= tonumber(rest or 0) then sweep(cursor or '0', floor, now) end
end

if #ARGV == 3 then return {ok = 'OK'} end
local reply = redis.pcall(unpack(ARGV, 4))
if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
  -- Lua has rounded a counter. The proxy makes an integer of the exact text.
  if string.lower(ARGV[4]) == 'hincrby' then
    return {ok = ':' .. redis.call('HGET', ARGV[5], ARGV[6])}
  end
  return {ok = ':' .. redis.call('GET', ARGV[5])}
end
return reply
