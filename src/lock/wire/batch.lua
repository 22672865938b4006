-- Runs a batch of lock operations on one master. docs/stored-layout.md has the keys.
--
-- ARGV: a serial number, then one or more runs. No two operations in a run share a bucket, so their
--   order does not matter, and a run's deletes and marks can all be written last.
-- A run, in MessagePack:
--   the field that shows that this master votes ('' with no guard), and the worker's id;
--   how many releases it has, and how many of those, which come first, are of an id;
--   how many exclusive acquires it has, and how many of those have an id;
--   the releases' keys, and the tombstones of the acquires' ids;
--   each release's token with '|' and perhaps a version, bucket and fence, and for an id its
--   tombstone and life;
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
local ANY_WATCH = 'redlock-proxy:v2:watches'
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

-- No mark is above this.
local top

-- A master that lost its marks has one lowest mark for all buckets. Given a `fence`, it returns nil
-- if that is sure to be higher.
local function mark_of(bucket, fence)
  if fence and top < fence then
    return nil
  end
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

local reply, index, lines, holds, loaded_sharing = nil, 0, nil, nil, nil

local function sharing()
  loaded_sharing = loaded_sharing or load_sharing(load_several(), acquire)
  return loaded_sharing
end

-- An ACL that forbids PUBLISH only makes them poll.
local function tell_watchers(key)
  if call('EXISTS', 'redlock-proxy:v2:watched:' .. key) == 1 then
    redis.pcall('PUBLISH', 'redlock-proxy:v1:wake:watchers', key)
  end
end

local function tell(answer)
  reply = reply or { ARGV[1], NO_MARK }
  local count = #reply
  reply[count + 1], reply[count + 2] = index, answer
end

for run = 2, #ARGV do
  local input = { cmsgpack.unpack(ARGV[run]) }
  local voter, worker, releases, with_id, acquires, ids = unpack(input, 1, 6)
  local at = 7 + releases + ids
  local values = releases > 0
    and call('MGET', ANY_LINE, ANY_HEAL, ANY_WATCH, unpack(input, 7, 6 + releases))
  local state = #input >= at + 3 * releases + 2 * with_id
    and call('HMGET', STATE, voter, 'top', 'lines', 'watches')
  local doomed, marks, count, highest = {}, { 'top', NO_MARK, nil, nil }, 2, NO_MARK
  -- The state's copies of the flags save an acquire a read. The keys' expiries are what end them.
  local any_watch = values and values[3] or state and state[4]
  if any_watch and call('EXISTS', ANY_WATCH) == 0 then
    call('HDEL', STATE, 'watches')
  end

  for release = 1, releases do
    local key, value, head = input[6 + release], values[3 + release], input[at]
    local is_held, answer = value and find(value, head, 1, true) == 1, nil
    local id_ended, is_removed, had_others = release <= with_id and input[at + 3], false, false
    local is_newer
    if not is_held and value and #head > 41 then
      is_removed, is_held, is_newer = sharing().release_up_to(key, value, head)
    -- A reservation has the random part of its token, but perhaps not the fence.
    elseif is_held or value and string.sub(value, 17, 41) == string.sub(head, 17, 40) .. '?' then
      doomed[#doomed + 1], is_removed = key, true
    elseif value and (id_ended or find(value, '^redlock%-proxy:holds:')) then
      local id = id_ended and string.sub(id_ended, 24, 47)
      is_removed, is_held, had_others = sharing().release(key, value, head, id)
    end
    if is_removed and values[1] then
      first_in_line(key, worker, true)
    end
    if is_removed and any_watch then
      tell_watchers(key)
    end
    if not is_held then
      -- This may have overtaken its acquire, which must then be refused.
      local bucket, fence = input[at + 1], string.format('%016.0f', input[at + 2])
      if fence > mark_of(bucket) then
        marks[count + 1], marks[count + 2], count = bucket, fence, count + 2
        highest = highest > fence and highest or fence
      end
      state = state or call('HMGET', STATE, voter, 'top')
      answer = (voter == '' or state[1]) and (is_newer and 'newer' or 'not held') or 'no vote'
    end
    if id_ended then
      local life = input[at + 4]
      if is_held or had_others then
        if redis.pcall('SET', id_ended, '1', 'PX', life).err then
          call('DEL', 'redlock-proxy:v1:nothing')
          call('SET', id_ended, '1', 'PX', life)
        end
      elseif call('GET', id_ended) == '1' then
        is_held, answer = true, nil
      else
        local failure = redis.pcall('SET', id_ended, '0', 'PX', life).err
        answer = failure and { 'failed', 0, failure } or answer
      end
      at = at + 2
    end
    if had_others or values[2] and answer ~= 'no vote' and not is_newer
      and call('EXISTS', ANY_HEAL .. ':' .. string.sub(head, 1, 41) .. key) == 1
    then
      answer = { 'healed', (is_held or had_others) and 1 or 0 }
    end
    if answer then
      tell(answer)
    end
    at, index = at + 3, index + 1
  end

  local votes = state and (voter == '' or state[1])
  top = state and (state[2] or NO_MARK) or top
  local any_line = acquires > 0 and state[3]
  if any_line and call('EXISTS', ANY_LINE) == 0 then
    call('HDEL', STATE, 'lines')
    any_line = false
  end

  local has_ended_id = ids > 0
    and call('EXISTS', unpack(input, 7 + releases, 6 + releases + ids)) > 0

  -- The fences rise, so once one is above `top`, all the rest are.
  local is_above_top, last_granted
  for _ = 1, acquires do
    local key, bucket, fence = input[at], input[at + 1], input[at + 3]
    local answer = 'no vote'
    if votes then
      is_above_top = is_above_top or top < fence
      local mark = not is_above_top and mark_of(bucket)
      local is_queued = any_line and first_in_line(key)
      local value, ttl = input[at + 2], input[at + 4]
      answer = has_ended_id or acquire(key, value, fence, ttl, mark, is_queued)
      if answer and ids > 0 and (has_ended_id or find(value, '^0[23]')) then
        answer = sharing().acquire(key, value, fence, ttl, mark, is_queued)
      end
    end
    if answer then
      tell(answer)
    else
      marks[count + 1], marks[count + 2], count, last_granted = bucket, fence, count + 2, fence
      if any_watch then
        tell_watchers(key)
      end
    end
    at, index = at + 5, index + 1
  end
  highest = last_granted and last_granted > highest and last_granted or highest

  while at <= #input do
    local key, bucket, name, last = input[at], input[at + 1], input[at + 2], at + 3 + input[at + 3]
    local answer, mark = 'no vote', nil
    if votes or name == 'write_tombstone' or name == 'end_renewals' then
      lines = lines
        or { load_lines(STATE, ANY_LINE, worker, acquire, first_in_line, mark_of, sharing) }
      holds = holds or not lines[1][name] and load_holds(
        STATE, ANY_HEAL, ANY_WATCH, worker, first_in_line, mark_of, sharing, unpack(lines, 2))
      answer, mark = (lines[1][name] or holds[name])(key, bucket, unpack(input, at + 4, last))
    end
    if answer then
      tell(answer)
    end
    if mark then
      marks[count + 1], marks[count + 2], count = bucket, mark, count + 2
      highest = highest > mark and highest or mark
    end
    if any_watch and (mark or name == 'confirm' or name == 'delete_foreign') then
      tell_watchers(key)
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
