-- Runs a batch of lock operations on one master, in order. docs/safety.md has the stored layout.
--
-- ARGV: a serial number, then one or more runs. No two operations in a run share a bucket, so a
--   run's reads can all be made first, and its deletes and marks all written last.
-- A run, in MessagePack: the field that shows that this master votes ('' with no guard), the
--   proxy's id, how many acquires and releases it has, the acquires' buckets, the releases' keys,
--   and for each operation its kind, key, bucket and three arguments.
-- Reply: the serial number alone if every operation was done. Otherwise a list: the serial number,
--   the top mark, and the index and answer of each operation that has more to say.
--
-- The shape follows from measured costs. An argument costs four times a packed value, a list reply
-- as much as a redis.call, and tonumber six times a comparison of text: so fences and marks are
-- always 16 digits, and are compared as text.

local call = redis.call

local STATE = 'redlock-proxy:v1:state'
local ANY_LINE = 'redlock-proxy:v1:lines'
local NO_MARK = '0000000000000000'

-- The proxy whose live ticket is first in line, if any. With `wake` it is told, unless it is the
-- caller, which wakes its own waiters. An ACL that forbids PUBLISH only makes it poll.
local function first_in_line(key, proxy, wake)
  local line = 'redlock-proxy:v1:line:' .. key
  while true do
    local first = call('ZRANGE', line, '0', '0')[1]
    if not first then
      return nil
    elseif call('EXISTS', 'redlock-proxy:v1:ticket:' .. first .. ':' .. key) == 1 then
      if wake and first ~= proxy then
        redis.pcall('PUBLISH', 'redlock-proxy:v1:wake:' .. first, key)
      end
      return first
    end
    call('ZREM', line, first)
  end
end

-- Each operation returns its answer, which is nil for "done", and whether to raise the mark.

local function acquire(key, value, fence, ttl, mark, is_queued)
  local set = not is_queued and (mark or NO_MARK) < fence
    and redis.pcall('SET', key, value, 'NX', 'PX', ttl)
  if set then
    return set.err and { 'failed', 0, set.err }, not set.err
  end
  local left = call('PTTL', key)
  if left ~= -2 then
    return { 'held', left, string.sub(call('MGET', key)[1] or '', 1, 41) }
  end
  return is_queued and 'queued' or { 'low', 0, mark }
end

-- Whatever is not a plain acquire or release. It is one function because each costs every call.
local function other(proxy, kind, key, bucket, a, b, c, mark)
  local line = 'redlock-proxy:v1:line:' .. key
  local ticket = 'redlock-proxy:v1:ticket:' .. proxy .. ':' .. key
  if kind == 'wait' then
    local ttl, arrival, waiters, lease = string.match(c, '(%d+) (%d+) (%d+) (%d+)')
    local moved = redis.pcall('ZADD', line, 'CH', arrival, proxy)
    if type(moved) == 'table' then
      return { 'failed', 0, moved.err }
    end
    call('PEXPIRE', line, lease)
    call('SET', ticket, waiters, 'PX', lease)
    if not call('SET', ANY_LINE, '1', 'PX', lease, 'GET') then
      call('HSET', STATE, 'lines', '1')
    end
    local answer, is_granted = acquire(key, a, b, ttl, mark, first_in_line(key) ~= proxy)
    if answer == 'queued' and moved == 1 then
      -- If this ticket was first until now, nobody has told the one that is.
      first_in_line(key, proxy, true)
    end
    return answer, is_granted
  elseif kind == 'list' then
    local page = call('SCAN', a, 'MATCH', b, 'COUNT', c)
    return { 'page', 0, page[1], page[2] }
  end

  local value, left = call('MGET', key)[1], call('PTTL', key)
  local token = value and string.match(value, '^([0-9a-f]+)|')
  token = token and #token == 40 and token
  local tombstone = 'redlock-proxy:v1:ended:' .. string.sub(a, 1, 40) .. ':' .. key
  if kind == 'add' or kind == 'reset' or kind == 'heal' then
    local how = call('GET', tombstone)
    if how then
      return { 'ended', 0, how }
    elseif kind ~= 'heal' and token == a and left > 0 then
      -- Time stands still in a script: a key with no time left is found, but is not revived.
      local ttl = math.max(left, math.min(kind == 'add' and left + b or b, c))
      call('PEXPIRE', key, ttl)
      return { 'extended', ttl, value }
    end
    mark = call('HGET', STATE, bucket) or NO_MARK
    if kind == 'heal' then
      -- An unchanged mark shows that nobody was granted this lock since the proxy last looked.
      local ttl, mark_then = string.match(c, '(%d+) (%d+)')
      if value == a then
        return 'not held'
      elseif left == -2 and mark == mark_then and redis.pcall('SET', key, a, 'PX', ttl).ok then
        return nil, b > mark
      end
    end
    return { 'lacks', 0, mark }
  elseif kind == 'bury' then
    -- Out of memory, a script may go on writing once it has deleted.
    call('DEL', 'redlock-proxy:v1:nothing')
    -- With no time given, the tombstone only has to outlast the lease's next renewal.
    call('SET', tombstone, b, 'NX', 'PX', c > 0 and c or math.max(left, 0) + 1000)
  elseif kind == 'inspect' then
    local waiters = 0
    for _, waiting in ipairs(call('ZRANGE', line, '0', '-1')) do
      local there = call('GET', 'redlock-proxy:v1:ticket:' .. waiting .. ':' .. key)
      waiters = waiters + (waiting ~= proxy and tonumber(there) or 0)
    end
    return { 'seen', left, token and value or redis.sha1hex(value or ''), waiters }
  elseif kind == 'leave' then
    call('ZREM', line, proxy)
    call('DEL', ticket)
    first_in_line(key, proxy, left == -2)
  elseif kind == 'evict' and not token and call('DEL', key) == 1 then
    first_in_line(key, proxy, true)
  else
    return 'not held'
  end
end

local reply, index, top = nil, 0, nil
for run = 2, #ARGV do
  local input = { cmsgpack.unpack(ARGV[run]) }
  local voter, proxy, acquires, releases = input[1], input[2], input[3], input[4]
  local keys_at, operations_at = 5 + acquires, 5 + acquires + releases
  local state = acquires > 0
    and call('HMGET', STATE, voter, 'top', 'lines', unpack(input, 5, keys_at - 1))
  local values = releases > 0 and call('MGET', ANY_LINE, unpack(input, keys_at, operations_at - 1))
  local next_mark, next_value = 4, 2
  local marks, doomed, new_top

  -- The state's copy of this flag saves an acquire a read. The key's expiry is what ends it.
  local any_line = state and state[3]
  if any_line and call('EXISTS', ANY_LINE) == 0 then
    call('HDEL', STATE, 'lines')
    any_line = false
  end

  for at = operations_at, #input, 6 do
    local kind, key, bucket = input[at], input[at + 1], input[at + 2]
    local a, b, c = input[at + 3], input[at + 4], input[at + 5]
    local value, mark, answer, raises_mark
    if kind == 'release' then
      value, next_value = values[next_value], next_value + 1
    elseif kind == 'acquire' or kind == 'wait' then
      mark, next_mark = state[next_mark], next_mark + 1
    end

    if value and string.find(value, a, 1, true) == 1 then
      doomed = doomed or {}
      doomed[#doomed + 1] = key
      if values[1] then
        first_in_line(key, proxy, true)
      end
    else
      state = state or call('HMGET', STATE, voter, 'top')
      local votes = voter == '' or state[1]
      if kind == 'acquire' and votes then
        answer, raises_mark = acquire(key, a, b, c, mark, any_line and first_in_line(key))
      elseif kind == 'release' then
        -- This may have overtaken its acquire, which must then be refused.
        raises_mark = b > (call('HGET', STATE, bucket) or NO_MARK)
        answer = votes and 'not held' or 'no vote'
      elseif votes or kind == 'bury' then
        answer, raises_mark = other(proxy, kind, key, bucket, a, b, c, mark)
      else
        answer = 'no vote'
      end
    end

    if raises_mark then
      marks = marks or { 'top', '', nil, nil }
      local count = #marks
      marks[count + 1], marks[count + 2] = bucket, b
      new_top = new_top and new_top > b and new_top or b
    end
    if answer then
      reply = reply or { ARGV[1], NO_MARK }
      local count = #reply
      reply[count + 1], reply[count + 2] = index, answer
    end
    index = index + 1
  end

  if doomed then
    call('DEL', unpack(doomed))
  end
  top = state and state[2] or top
  if marks then
    top = top and top > new_top and top or new_top
    marks[2] = top
    if type(redis.pcall('HSET', STATE, unpack(marks))) == 'table' then
      call('DEL', 'redlock-proxy:v1:nothing')
      call('HSET', STATE, unpack(marks))
    end
  end
end

if reply then
  reply[2] = top or NO_MARK
end
return reply or ARGV[1]
