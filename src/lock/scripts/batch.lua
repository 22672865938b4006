-- Runs a batch of lock operations on one master. docs/safety.md has the stored layout.
--
-- ARGV: a serial number, then one or more runs. No two operations in a run share a bucket, so their
--   order does not matter, and a run's deletes and marks can all be written last.
-- A run, in MessagePack:
--   the field that shows that this master votes ('' with no guard), and the proxy's id;
--   how many releases and plain acquires it has;
--   the releases' keys, and then each one's token, bucket and fence;
--   each acquire's key, bucket, value, fence and ttl, by rising fence;
--   each other operation's key, bucket, kind and three arguments.
-- Reply: the serial number alone if every operation was done. Otherwise a list: the serial number,
--   the top mark, and the index and answer of each operation that has more to say.
--
-- The shape follows from measured costs. An argument costs four times a packed value, a list reply
-- as much as a redis.call, and tonumber six times a comparison of text: so fences and marks are
-- always 16 digits, and are compared as text. Lua also hashes every byte of every string.

local call, find = redis.call, string.find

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

-- An answer of nil means "done".
local function acquire(key, value, fence, ttl, mark, is_queued)
  local set = not is_queued and (not mark or mark < fence)
    and redis.pcall('SET', key, value, 'NX', 'PX', ttl)
  if set then
    return set.err and { 'failed', 0, set.err }
  end
  local left = call('PTTL', key)
  if left ~= -2 then
    return { 'held', left, string.sub(call('MGET', key)[1] or '', 1, 41) }
  end
  return is_queued and 'queued' or { 'low', 0, mark }
end

-- Whatever is not a plain acquire or release. It is one function because each costs every call.
-- With "done" it may give a new mark for the bucket.
local function other(proxy, key, bucket, kind, a, b, c)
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
    local answer = acquire(key, a, b, ttl, call('HGET', STATE, bucket), first_in_line(key) ~= proxy)
    if answer == 'queued' and moved == 1 then
      -- If this ticket was first until now, nobody has told the one that is.
      first_in_line(key, proxy, true)
    end
    return answer, b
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
    local mark = call('HGET', STATE, bucket) or NO_MARK
    if kind == 'heal' then
      -- An unchanged mark shows that nobody was granted this lock since the proxy last looked.
      local ttl, mark_then = string.match(c, '(%d+) (%d+)')
      if value == a then
        return 'not held'
      elseif left == -2 and mark == mark_then and redis.pcall('SET', key, a, 'PX', ttl).ok then
        return nil, b > mark and b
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

local function tell(answer)
  reply = reply or { ARGV[1], NO_MARK }
  local count = #reply
  reply[count + 1], reply[count + 2] = index, answer
end

for run = 2, #ARGV do
  local input = { cmsgpack.unpack(ARGV[run]) }
  local voter, proxy, releases, acquires = input[1], input[2], input[3], input[4]
  local at = 5 + releases
  local values = releases > 0 and call('MGET', ANY_LINE, unpack(input, 5, at - 1))
  local state = #input >= at + 3 * releases and call('HMGET', STATE, voter, 'top', 'lines')
  local doomed, marks, count, highest = {}, { 'top', NO_MARK, nil, nil }, 2, NO_MARK

  for release = 1, releases do
    local key, value = input[4 + release], values[1 + release]
    if value and find(value, input[at], 1, true) == 1 then
      doomed[#doomed + 1] = key
      if values[1] then
        first_in_line(key, proxy, true)
      end
    else
      -- This may have overtaken its acquire, which must then be refused.
      local bucket, fence = input[at + 1], string.format('%016.0f', input[at + 2])
      if fence > (call('HGET', STATE, bucket) or NO_MARK) then
        marks[count + 1], marks[count + 2], count = bucket, fence, count + 2
        highest = highest > fence and highest or fence
      end
      state = state or call('HMGET', STATE, voter, 'top')
      tell((voter == '' or state[1]) and 'not held' or 'no vote')
    end
    at, index = at + 3, index + 1
  end

  local votes = state and (voter == '' or state[1])
  top = state and (state[2] or NO_MARK) or top
  -- The state's copy of this flag saves an acquire a read. The key's expiry is what ends it.
  local any_line = acquires > 0 and state[3]
  if any_line and call('EXISTS', ANY_LINE) == 0 then
    call('HDEL', STATE, 'lines')
    any_line = false
  end

  -- No mark is above `top`, so a fence that is above it needs no look at its own.
  local is_above_top, last_granted
  for _ = 1, acquires do
    local key, bucket, fence = input[at], input[at + 1], input[at + 3]
    local answer = 'no vote'
    if votes then
      is_above_top = is_above_top or top < fence
      local mark = not is_above_top and call('HGET', STATE, bucket)
      local is_queued = any_line and first_in_line(key)
      answer = acquire(key, input[at + 2], fence, input[at + 4], mark, is_queued)
    end
    if answer then
      tell(answer)
    else
      marks[count + 1], marks[count + 2], count, last_granted = bucket, fence, count + 2, fence
    end
    at, index = at + 5, index + 1
  end
  highest = last_granted and last_granted > highest and last_granted or highest

  for first = at, #input, 6 do
    local answer, mark = 'no vote', nil
    if votes or input[first + 2] == 'bury' then
      answer, mark = other(proxy, unpack(input, first, first + 5))
    end
    if answer then
      tell(answer)
    elseif mark then
      marks[count + 1], marks[count + 2], count = input[first + 1], mark, count + 2
      highest = highest > mark and highest or mark
    end
    index = index + 1
  end

  if doomed[1] then
    call('DEL', unpack(doomed))
  end
  if count > 2 then
    top = top > highest and top or highest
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
