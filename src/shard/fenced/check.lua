-- Checks fences against their locks' marks, raises the marks, and runs the command, if any.
--
-- KEYS: the marks, each lock's tripwire, and the command's keys.
-- ARGV: the pool's namespace or nothing, 'read' or 'write', the number of locks, each one's name
--   and fence, and the command.
--
-- The marks are one hash in the data's own database, and a stored format:
--   lock:<name>  "<highest fence> <Unix seconds of its last use, to the hour>"
--   read:<namespace>:<name>   the same, while that fence has come only with FENCED_RO
--   write:<namespace>:<name>  the highest that came with FENCED until then
--   floor        the highest fence among the marks that were dropped
--   sweep        "<HSCAN cursor> <Unix seconds before which the sweep rests>"
-- namespace.lua adds further fields.
-- luacheck: read globals in_namespace
-- Fences are passed on as text, since Lua prints numbers with 14 digits.
local HOUR, DAY = 3600, 86400
local marks, namespace, is_read = KEYS[1], ARGV[1], ARGV[2] == 'read'
local COMMAND = 4 + 2 * ARGV[3]

local function pair(text)
  return string.match(text or '', '^(%d+) (%d+)$')
end

-- Looks at more marks than one call can add, so the hash never outgrows the sweep.
local function sweep(cursor, floor, now)
  local page = redis.call('HSCAN', marks, cursor, 'MATCH', '*:*', 'COUNT', 32 * ARGV[3])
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

local now, raises, floor, swept = tonumber(redis.call('TIME')[1]), {}, nil, nil

-- Returns a refusal, or notes how to raise the lock's mark.
local function check(name, fence, tripwire)
  local field, suffix = 'lock:' .. name, ':' .. namespace .. ':' .. name
  local stored =
    redis.call('HMGET', marks, field, 'floor', 'sweep', 'read' .. suffix, 'write' .. suffix)
  local mark, used = pair(stored[1])
  floor, swept = stored[2] or '0', stored[3]
  if stored[1] and not mark then return 'ERR the fence mark of this lock is damaged' end
  local highest, has_seen, store = mark or floor, mark, nil
  if namespace ~= '' then
    local own
    highest, own, store = in_namespace(namespace, name, mark, floor)
    mark, used = pair(own)
  end
  local is_readers = stored[4] and tonumber((pair(stored[4]))) == tonumber(highest)
  local lowest = is_read and is_readers and (pair(stored[5]) or floor) or highest
  if tonumber(fence) < tonumber(lowest) then
    local seen = has_seen and ', which this shard has seen'
      or ', under which this shard has forgotten'
    return 'STALE fence ' .. fence .. ' is below ' .. string.match(lowest, '^0*(%d+)') .. seen
  end
  local is_news = fence ~= mark or is_readers and not is_read
  if tonumber(fence) < tonumber(highest) or not is_news and now - used <= HOUR then return end
  raises[#raises + 1] = function()
    local written = store and store(fence, ' ' .. now)
      or redis.pcall('HSET', marks, field, fence .. ' ' .. now)
    if type(written) == 'table' then return written end
    if is_read and tonumber(fence) > tonumber(lowest) then
      redis.call('HSET', marks, 'read' .. suffix, fence .. ' ' .. now,
        'write' .. suffix, lowest .. ' ' .. now)
    elseif stored[4] then
      redis.call('HDEL', marks, 'read' .. suffix, 'write' .. suffix)
    end
    if is_news then
      -- Aborts the transactions that an earlier holder has had checked but has not yet run.
      redis.call('SET', tripwire, '')
      redis.call('DEL', tripwire)
    end
  end
end

for lock = 1, tonumber(ARGV[3]) do
  local refusal = check(ARGV[2 + 2 * lock], ARGV[3 + 2 * lock], KEYS[1 + lock])
  if refusal then return {err = refusal} end
end
for _, raise in ipairs(raises) do
  local failure = raise()
  if failure then return failure end
end
local cursor, rest = pair(swept)
if raises[1] and now >= tonumber(rest or 0) then sweep(cursor or '0', floor, now) end

if #ARGV < COMMAND then return {ok = 'OK'} end
local reply = redis.pcall(unpack(ARGV, COMMAND))
if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
  -- Lua has rounded a counter. The proxy makes an integer of the exact text.
  if string.lower(ARGV[COMMAND]) == 'hincrby' then
    return {ok = ':' .. redis.call('HGET', ARGV[COMMAND + 1], ARGV[COMMAND + 2])}
  end
  return {ok = ':' .. redis.call('GET', ARGV[COMMAND + 1])}
end
return reply
