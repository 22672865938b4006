-- Every operation but the plain acquire and release, which batch.lua has.
--
-- Each is given a lock's key, its bucket, and its own arguments. It returns its answer, or DONE,
-- which may be followed by a new mark for the bucket.

local STATE, ANY_LINE, NO_MARK, worker, acquire, first_in_line = ...
local call, DONE = redis.call, nil
local operations = {}

local function line_of(key)
  return 'redlock-proxy:v1:line:' .. key
end

local function ticket_of(key, waiting_worker)
  return 'redlock-proxy:v1:ticket:' .. waiting_worker .. ':' .. key
end

local function tombstone_of(key, token)
  return 'redlock-proxy:v1:ended:' .. token .. ':' .. key
end

-- Nil for a value that no proxy wrote.
local function token_in(value)
  local token = value and string.match(value, '^([0-9a-f]+)|')
  return token and #token == 40 and token or nil
end

local function mark_of(bucket)
  return call('HGET', STATE, bucket) or NO_MARK
end

function operations.acquire_in_line(key, bucket, value, fence, ttl, arrival, waiters, lease)
  local has_moved = redis.pcall('ZADD', line_of(key), 'CH', arrival, worker)
  if type(has_moved) == 'table' then
    return { 'failed', 0, has_moved.err }
  end
  call('PEXPIRE', line_of(key), lease)
  call('SET', ticket_of(key, worker), waiters, 'PX', lease)
  if not call('SET', ANY_LINE, '1', 'PX', lease, 'GET') then
    call('HSET', STATE, 'lines', '1')
  end
  local refusal = acquire(key, value, fence, ttl, mark_of(bucket), first_in_line(key) ~= worker)
  if refusal == 'queued' and has_moved == 1 then
    -- If this ticket was first until now, nobody has told the one that is.
    first_in_line(key, worker, true)
  end
  return refusal, fence
end

function operations.leave_line(key)
  call('ZREM', line_of(key), worker)
  call('DEL', ticket_of(key, worker))
  first_in_line(key, worker, call('EXISTS', key) == 0)
  return DONE
end

function operations.extend(key, bucket, token, more, at_least, at_most)
  local found, left = call('MGET', key, tombstone_of(key, token)), call('PTTL', key)
  local value, ending = found[1], found[2]
  if ending then
    return { 'ended', 0, ending }
  -- Time stands still in a script: a key with no time left is found, but is not revived.
  elseif token_in(value) ~= token or left <= 0 then
    return { 'lacks', 0, mark_of(bucket) }
  end
  local ttl = math.max(left, math.min(math.max(left + more, at_least), at_most))
  call('PEXPIRE', key, ttl)
  return { 'extended', ttl, value }
end

function operations.heal(key, bucket, value, fence, ttl, mark_then)
  local found, mark = call('MGET', key, tombstone_of(key, token_in(value))), mark_of(bucket)
  if found[2] then
    return { 'ended', 0, found[2] }
  elseif found[1] == value then
    return 'not held'
  end
  -- An unchanged mark shows that nobody was granted this lock since the proxy last looked.
  local set = mark == mark_then and redis.pcall('SET', key, value, 'NX', 'PX', ttl)
  if set and set.ok then
    return DONE, fence > mark and fence
  end
  return { 'lacks', 0, mark }
end

function operations.write_tombstone(key, _, token, ending, life)
  -- Out of memory, a script may go on writing once it has deleted.
  call('DEL', 'redlock-proxy:v1:nothing')
  -- With no time given, the tombstone only has to outlast the lease's next renewal.
  life = life > 0 and life or math.max(call('PTTL', key), 0) + 1000
  call('SET', tombstone_of(key, token), ending, 'NX', 'PX', life)
  return DONE
end

function operations.delete_foreign(key)
  if token_in(call('MGET', key)[1]) or call('DEL', key) == 0 then
    return 'not held'
  end
  first_in_line(key, worker, true)
  return DONE
end

function operations.inspect(key)
  local value, waiters = call('MGET', key)[1], 0
  for _, waiting in ipairs(call('ZRANGE', line_of(key), '0', '-1')) do
    waiters = waiters + (waiting ~= worker and tonumber(call('GET', ticket_of(key, waiting))) or 0)
  end
  local holder = token_in(value) and value or redis.sha1hex(value or '')
  return { 'seen', call('PTTL', key), holder, waiters }
end

function operations.list(_, _, cursor, pattern, page_size)
  local page = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', page_size)
  return { 'page', 0, page[1], page[2] }
end

return operations
