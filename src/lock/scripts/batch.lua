-- Runs a batch of lock operations on one master, in order. docs/safety.md has the stored layout.
--
-- KEYS: each operation's lock key.
-- ARGV: a serial number, the marker that the proxy verified ('' with no guard), the proxy's id,
--       one letter per operation, each operation's bucket, then three arguments for each.
-- Reply: the serial number, whether this master votes, its top mark, then each operation's answer.
--
-- A redis.call costs more than all the Lua around it, so reads, deletes and marks are grouped.

local call, try, sub, tonumber = redis.call, redis.pcall, string.sub, tonumber

local STATE = 'redlock-proxy:v1:state'
local ANY_LINE = 'redlock-proxy:v1:lines'
local LINE = 'redlock-proxy:v1:line:'
local TICKET = 'redlock-proxy:v1:ticket:'
local TOMBSTONE = 'redlock-proxy:v1:ended:'
local WAKE = 'redlock-proxy:v1:wake:'
local TOKEN_BYTES = 40
local DONE, NOT_HELD, NO_VOTE, QUEUED = 1, 0, -1, -2

local marker, proxy, kinds, count = ARGV[2], ARGV[3], ARGV[4], #KEYS
local state = call('HMGET', STATE, 'voter', 'top', unpack(ARGV, 5, 4 + count))
local found = call('MGET', ANY_LINE, unpack(KEYS))
local votes = marker == '' or state[1] == marker
local top, top_text = tonumber(state[2]) or 0, nil
local any_line = found[1]

-- What this batch has changed since those reads, and the writes that it has put off.
local values, marks = {}, {}
local raised, raised_count = {}, 0
local doomed, doomed_count = {}, 0

local function delete_doomed()
  if doomed_count > 0 then
    call('DEL', unpack(doomed, 1, doomed_count))
    doomed_count = 0
  end
end

local function raise_mark(bucket, fence, fence_text)
  marks[bucket] = fence
  raised[raised_count + 1], raised[raised_count + 2] = bucket, fence_text
  raised_count = raised_count + 2
  if fence > top then
    top, top_text = fence, fence_text
  end
end

-- The proxy whose live ticket is first in line, if any.
local function first_in_line(key)
  while true do
    local first = call('ZRANGE', LINE .. key, '0', '0')[1]
    if not first or call('EXISTS', TICKET .. first .. ':' .. key) == 1 then
      return first
    end
    call('ZREM', LINE .. key, first)
  end
end

-- A proxy wakes its own waiters. Its ACL may forbid PUBLISH, which only makes the others poll.
local function wake(first, key)
  if first and first ~= proxy then
    try('PUBLISH', WAKE .. first, key)
  end
end

local function held(key, value)
  return { 'held', call('PTTL', key), value and sub(value, 1, TOKEN_BYTES + 1) or '' }
end

local function acquire(key, value, bucket, mark, new_value, fence_text, ttl, is_waiter)
  if value then
    return held(key, value)
  end
  local first = any_line and first_in_line(key)
  if first and not (is_waiter and first == proxy) then
    return QUEUED, first
  end
  local fence = tonumber(fence_text)
  if mark >= fence then
    return { 'low', mark }
  end
  if values[key] == false then
    delete_doomed()
  end
  -- NX, because MGET takes a key of another type for an absent one.
  local set = try('SET', key, new_value, 'NX', 'PX', ttl)
  if not set then
    return held(key)
  elseif set.err then
    return { 'failed', 0, set.err }
  end
  values[key] = new_value
  raise_mark(bucket, fence, fence_text)
  return DONE
end

local function release(key, value, bucket, mark, token, fence_text)
  if value and sub(value, 1, TOKEN_BYTES) == token then
    values[key] = false
    doomed_count = doomed_count + 1
    doomed[doomed_count] = key
    if any_line then
      wake(first_in_line(key), key)
    end
    return DONE
  end
  -- This may have overtaken its acquire, which must then be refused.
  local fence = tonumber(fence_text)
  if fence > mark then
    raise_mark(bucket, fence, fence_text)
  end
  return votes and NOT_HELD or NO_VOTE
end

-- The rest is off the hot path, so its functions are made only for a batch that needs them.
local function rarer_operations()
  local operations = {}

  local function is_ours(value)
    return value and string.find(value, '^%x+|') and sub(value, 41, 41) == '|'
  end

  -- With no `ms`, the tombstone only has to outlast the lease's next renewal.
  local function bury(key, token, how, ms)
    if ms == '0' then
      ms = math.max(call('PTTL', key), 0) + 1000
    end
    -- Out of memory, a script may go on writing once it has deleted.
    call('DEL', TOMBSTONE)
    call('SET', TOMBSTONE .. token, how, 'NX', 'PX', ms)
  end

  local function extend(key, value, mark, token, ttl_for)
    local left = value and sub(value, 1, TOKEN_BYTES) == token and call('PTTL', key)
    -- Time stands still in a script: a key with no time left is found, but must not be revived.
    if left and left > 0 then
      local ttl = math.max(left, ttl_for(left))
      call('PEXPIRE', key, ttl)
      return { 'extended', ttl, value }
    end
    local how = call('GET', TOMBSTONE .. token)
    return how and { 'ended', 0, how } or value and NOT_HELD or { 'absent', mark }
  end

  -- Acquire, for the head of a proxy's line.
  function operations.w(key, value, bucket, mark, new_value, fence_text, rest)
    local ttl, arrival, waiters, lease = string.match(rest, '(%d+) (%d+) (%d+) (%d+)')
    local moved = try('ZADD', LINE .. key, 'CH', arrival, proxy)
    if type(moved) == 'table' then
      return { 'failed', 0, moved.err }
    end
    call('PEXPIRE', LINE .. key, lease)
    call('SET', TICKET .. proxy .. ':' .. key, waiters, 'PX', lease)
    any_line = call('SET', ANY_LINE, '1', 'PX', lease)
    local answer, first = acquire(key, value, bucket, mark, new_value, fence_text, ttl, true)
    if moved == 1 then
      wake(first, key)
    end
    return answer
  end

  -- Leave the line.
  function operations.x(key, value)
    call('ZREM', LINE .. key, proxy)
    call('DEL', TICKET .. proxy .. ':' .. key)
    if not value then
      wake(first_in_line(key), key)
    end
    return DONE
  end

  -- Release a KEEPALIVE lock.
  function operations.k(key, value, bucket, mark, token, fence_text, ms)
    bury(key, token, 'released', ms)
    return release(key, value, bucket, mark, token, fence_text)
  end

  -- Break this token's lock, or with no token a key that no proxy wrote.
  function operations.b(key, value, bucket, mark, token, fence_text, ms)
    if token ~= '' then
      bury(key, token, 'broken', ms)
      return release(key, value, bucket, mark, token, fence_text)
    elseif is_ours(value) or call('DEL', key) == 0 then
      return votes and NOT_HELD or NO_VOTE
    end
    values[key] = false
    wake(first_in_line(key), key)
    return DONE
  end

  -- Extend by `ms`.
  function operations.e(key, value, _, mark, token, ms, max_ttl)
    return extend(key, value, mark, token, function(left)
      return math.min(left + ms, tonumber(max_ttl))
    end)
  end

  -- Extend to `ms`.
  function operations.s(key, value, _, mark, token, ms)
    return extend(key, value, mark, token, function()
      return tonumber(ms)
    end)
  end

  -- Heal: an unchanged mark shows that nobody was granted this lock since it was found absent.
  function operations.h(key, _, bucket, mark, new_value, fence_text, rest)
    local ttl, mark_then = string.match(rest, '(%d+) (%d+)')
    local has_ended = call('EXISTS', TOMBSTONE .. sub(new_value, 1, TOKEN_BYTES)) == 1
    if has_ended or mark ~= tonumber(mark_then) then
      return NOT_HELD
    end
    local set = try('SET', key, new_value, 'NX', 'PX', ttl)
    if not set or set.err then
      return NOT_HELD
    end
    values[key] = new_value
    if tonumber(fence_text) > mark then
      raise_mark(bucket, tonumber(fence_text), fence_text)
    end
    return DONE
  end

  -- Inspect: the holder, and how many wait in other proxies.
  function operations.i(key, value)
    local waiters = 0
    for _, other in ipairs(any_line and call('ZRANGE', LINE .. key, '0', '-1') or {}) do
      local there = other ~= proxy and call('GET', TICKET .. other .. ':' .. key)
      waiters = waiters + (tonumber(there) or 0)
    end
    local holder = is_ours(value) and value or redis.sha1hex(value or '')
    return { 'seen', call('PTTL', key), holder, waiters }
  end

  -- List keys.
  function operations.l(_, _, _, _, cursor, pattern, page_size)
    local page = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', page_size)
    return { 'page', 0, page[1], page[2] }
  end

  return operations
end

local reply, rarer = { ARGV[1], votes and 1 or 0, 0 }, nil
local at = 4 + count
for index = 1, count do
  local kind, key, bucket = sub(kinds, index, index), KEYS[index], ARGV[4 + index]
  local value = values[key]
  if value == nil then
    value = found[index + 1]
  end
  local mark = marks[bucket] or tonumber(state[index + 2]) or 0
  local answer = NO_VOTE
  if kind == 'r' then
    answer = release(key, value, bucket, mark, ARGV[at + 1], ARGV[at + 2])
  elseif kind == 'a' and votes then
    answer = acquire(key, value, bucket, mark, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  elseif votes or kind == 'k' or kind == 'b' or kind == 'x' then
    delete_doomed()
    rarer = rarer or rarer_operations()
    answer = rarer[kind](key, value, bucket, mark, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  end
  reply[index + 3] = answer
  at = at + 3
end

delete_doomed()
if raised_count > 0 then
  if top_text then
    raised[raised_count + 1], raised[raised_count + 2] = 'top', top_text
  end
  local written = try('HSET', STATE, unpack(raised))
  if type(written) == 'table' then
    -- Out of memory, and nothing was written before. After a delete the write is let through.
    call('DEL', TOMBSTONE)
    call('HSET', STATE, unpack(raised))
  end
end
reply[3] = top
return reply
