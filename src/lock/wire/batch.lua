-- Runs a batch of lock operations on one master. docs/stored-layout.md has the keys.
--
-- ARGV: a serial number, then one or more runs. No two operations in a run share a bucket, so their
--   order does not matter, and a run's deletes and marks can all be written last.
-- A run, in MessagePack:
--   the field that shows that this master votes ('' with no guard), and the worker's id;
--   how many releases and plain acquires it has;
--   the releases' keys, and then each one's token with '|', bucket and fence;
--   each acquire's key, bucket, value, fence and ttl, by rising fence;
--   each other operation's key, bucket, name in lines.lua or holds.lua, count of arguments,
--   and arguments.
-- Reply: the serial number alone if every operation was done. Otherwise a list: the serial number,
--   the top mark, and the index and answer of each operation that has more to say.
--
-- The shape follows from measured costs. An argument costs four times a packed value, a list reply
-- as much as a redis.call, and tonumber six times a comparison of text: so fences and marks are
-- always 16 digits, and are compared as text. Lua also hashes every byte of every string.

local call, find = redis.call, string.find

local STATE = 'redlock-proxy:v1:state'
local ANY_LINE = 'redlock-proxy:v1:lines'
local ANY_HEAL = 'redlock-proxy:v1:healed'
local NO_MARK = '0000000000000000'

-- The worker whose live ticket is first in line, if any. With `wake` it is told, unless it is the
-- caller, which wakes its own waiters. An ACL that forbids PUBLISH only makes it poll.
local function first_in_line(key, worker, wake)
  local line = 'redlock-proxy:v1:line:' .. key
  while true do
    local first = call('ZRANGE', line, '0', '0')[1]
    if not first then
      return nil
    end
    local ticket = 'redlock-proxy:v1:ticket:' .. first .. ':' .. key
    local waiters = call('GET', ticket)
    -- A long ticket starts with 0, and counts only while its worker lives.
    if waiters and find(waiters, '^0')
      and call('EXISTS', 'redlock-proxy:v1:live:' .. first) == 0 then
      call('DEL', ticket)
    elseif waiters then
      if wake and first ~= worker then
        redis.pcall('PUBLISH', 'redlock-proxy:v1:wake:' .. first, key)
      end
      return first
    end
    call('ZREM', line, first)
  end
end

-- A master that lost its marks has one lowest mark for all buckets.
local function mark_of(bucket)
  local marks = call('HMGET', STATE, bucket, 'lowest')
  local mark, lowest = marks[1] or NO_MARK, marks[2] or NO_MARK
  return mark > lowest and mark or lowest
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
  return is_queued and 'queued' or 'low'
end

local reply, index, top, lines, holds = nil, 0, nil, nil, nil

local function tell(answer)
  reply = reply or { ARGV[1], NO_MARK }
  local count = #reply
  reply[count + 1], reply[count + 2] = index, answer
end

for run = 2, #ARGV do
  local input = { cmsgpack.unpack(ARGV[run]) }
  local voter, worker, releases, acquires = input[1], input[2], input[3], input[4]
  local at = 5 + releases
  local values = releases > 0 and call('MGET', ANY_LINE, ANY_HEAL, unpack(input, 5, at - 1))
  local state = #input >= at + 3 * releases and call('HMGET', STATE, voter, 'top', 'lines')
  local doomed, marks, count, highest = {}, { 'top', NO_MARK, nil, nil }, 2, NO_MARK

  for release = 1, releases do
    local key, value, head = input[4 + release], values[2 + release], input[at]
    local is_held, answer = value and find(value, head, 1, true) == 1, nil
    -- A reservation has the random part of its token, but perhaps not the fence.
    if is_held or value and string.sub(value, 17, 41) == string.sub(head, 17, 40) .. '?' then
      doomed[#doomed + 1] = key
      if values[1] then
        first_in_line(key, worker, true)
      end
    end
    if not is_held then
      -- This may have overtaken its acquire, which must then be refused.
      local bucket, fence = input[at + 1], string.format('%016.0f', input[at + 2])
      if fence > mark_of(bucket) then
        marks[count + 1], marks[count + 2], count = bucket, fence, count + 2
        highest = highest > fence and highest or fence
      end
      state = state or call('HMGET', STATE, voter, 'top')
      answer = (voter == '' or state[1]) and 'not held' or 'no vote'
    end
    if values[2] and answer ~= 'no vote'
      and call('EXISTS', ANY_HEAL .. ':' .. head .. key) == 1 then
      answer = { 'healed', is_held and 1 or 0 }
    end
    if answer then
      tell(answer)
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
      local mark = not is_above_top and mark_of(bucket)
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

  while at <= #input do
    local key, bucket, name, last = input[at], input[at + 1], input[at + 2], at + 3 + input[at + 3]
    local answer, mark = 'no vote', nil
    if votes or name == 'write_tombstone' then
      if not lines then
        lines = { load_lines(STATE, ANY_LINE, worker, acquire, first_in_line, mark_of) }
      end
      holds = holds or not lines[1][name]
        and load_holds(ANY_HEAL, worker, acquire, first_in_line, mark_of, unpack(lines, 2))
      answer, mark = (lines[1][name] or holds[name])(key, bucket, unpack(input, at + 4, last))
    end
    if answer then
      tell(answer)
    elseif mark then
      marks[count + 1], marks[count + 2], count = bucket, mark, count + 2
      highest = highest > mark and highest or mark
    end
    at, index = last + 1, index + 1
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
