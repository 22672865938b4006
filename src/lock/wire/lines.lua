-- The operations on lines of waiters, in the form that holds.lua describes.

local STATE, ANY_LINE, worker, acquire, first_in_line, mark_of, sharing = ...
local call, DONE = redis.call, nil
local operations = {}
-- Longer than any ticket's lease. It is renewed with each of them.
local LINE_LIFE = '30000'

local function line_of(key)
  return 'redlock-proxy:v1:line:' .. key
end

local function ticket_of(key, waiting_worker)
  return 'redlock-proxy:v1:ticket:' .. waiting_worker .. ':' .. key
end

local function sign_of_life(waiting_worker)
  return 'redlock-proxy:v1:live:' .. waiting_worker
end

-- Out of memory, a script may go on writing once it has deleted.
local function allow_writes_when_full()
  call('DEL', 'redlock-proxy:v1:nothing')
end

local function waiters_elsewhere(key)
  local waiters = 0
  for _, waiting in ipairs(call('ZRANGE', line_of(key), '0', '-1')) do
    local ticket = waiting ~= worker and call('GET', ticket_of(key, waiting))
    if ticket and (not string.find(ticket, '^0') or call('EXISTS', sign_of_life(waiting)) == 1) then
      waiters = waiters + (tonumber(ticket) or 0)
    end
  end
  return waiters
end

local function note_that_lines_exist(lease)
  if not call('SET', ANY_LINE, '1', 'PX', lease, 'GET') then
    call('HSET', STATE, 'lines', '1')
  end
end

-- As `acquire` in batch.lua, for a hold of any kind. Also returns whether it was granted.
local function acquire_any(key, bucket, value, fence, ttl, is_queued, permits)
  if is_queued and string.find(value, '^[12][01]') then
    -- A reader or a permit with no party cannot pass the line, so the holds need no look.
    return 'queued'
  end
  local is_plain = string.find(value, '^0[01]')
  local mark = fence and not (is_queued and is_plain) and mark_of(bucket, fence)
  if not is_plain then
    return sharing().acquire(key, value, fence, ttl, mark, is_queued, permits)
  end
  local refusal = acquire(key, value, fence, ttl, mark, is_queued)
  return refusal, not refusal
end

-- `place` is 'any' to pass the line, 'none' to go behind it, 'ticket' for a worker that is in it,
-- 'last' to go behind even an empty one, or a time of arrival.
local function is_behind(key, place)
  if place == 'none' or place == 'ticket' then
    local first = first_in_line(key)
    return first and not (place == 'ticket' and first == worker)
  elseif place == 'any' or place == 'last' then
    return place == 'last'
  end
  for _, earlier in ipairs(call('ZRANGEBYSCORE', line_of(key), '-inf', place)) do
    if earlier ~= worker then
      return true
    end
  end
end

-- Whether the first in line may have use for a lock whose key has this value.
local function may_have_room(value)
  return not value or not string.find(value, '^0')
end

function operations.acquire(key, bucket, value, fence, ttl, permits, place)
  local answer, is_granted =
    acquire_any(key, bucket, value, fence, ttl, is_behind(key, place), permits)
  return answer, is_granted and fence
end

function operations.acquire_in_line(
  key, bucket, value, fence, ttl, permits, arrival, waiters, lease, behind
)
  local line = line_of(key)
  local has_moved = redis.pcall('ZADD', line, 'CH', arrival, worker)
  if type(has_moved) == 'table' then
    return { 'failed', 0, has_moved.err }
  end
  call('PEXPIRE', line, LINE_LIFE)
  call('SET', ticket_of(key, worker), waiters, 'PX', lease)
  note_that_lines_exist(lease)
  local is_queued = first_in_line(key) ~= worker
  local must_wait = is_queued and (not behind or is_behind(key, behind))
  local answer, is_granted =
    acquire_any(key, bucket, value, fence, ttl, must_wait, permits)
  local has_room = answer == 'queued' or answer and answer[1] == 'held' and may_have_room(answer[3])
  if is_queued and has_moved == 1 and has_room then
    -- If this ticket was first until now, nobody has told the one that is.
    first_in_line(key, worker, true)
  elseif not is_queued and has_moved == 1 then
    -- A long ticket that was first until now counts on a notice, which would come here instead.
    local passed = call('ZRANGE', line, '0', '-1')[2]
    if passed and string.find(call('GET', ticket_of(key, passed)) or '', '^0') then
      redis.pcall('PUBLISH', 'redlock-proxy:v1:wake:' .. passed, key)
    end
  end
  return answer, is_granted and fence
end

-- Shows that this worker lives, and renews the tickets of the first `due` keys: as long ones, if
-- there is a `long_lease`. Lists, from 0, the locks that are free, the tickets that had lapsed,
-- and the renewed long tickets that are behind another.
function operations.keep_tickets(_, _, lease, keys, due, long_lease)
  local tickets, free, lapsed, behind = ticket_of('', worker), {}, {}, {}
  allow_writes_when_full()
  call('SET', sign_of_life(worker), '1', 'PX', lease)
  note_that_lines_exist(lease)
  for index = 1, due do
    local key = keys[index]
    local line, ticket = line_of(key), tickets .. key
    -- Proxies of the first release shorten a line's life to their own ticket's.
    local is_kept = call('PEXPIRE', line, LINE_LIFE) == 1
    if is_kept and long_lease then
      local waiters = tonumber(call('GET', ticket))
      is_kept = waiters and call('SET', ticket, '0' .. waiters, 'PX', long_lease)
      if call('ZRANGE', line, '0', '0')[1] ~= worker and first_in_line(key) ~= worker then
        behind[#behind + 1] = index - 1
      end
    elseif is_kept then
      is_kept = call('PEXPIRE', ticket, lease) == 1
    end
    if not is_kept then
      lapsed[#lapsed + 1] = index - 1
    end
  end
  -- Counting the keys costs less than reading them.
  if keys[1] and call('EXISTS', unpack(keys)) < #keys then
    for index, value in ipairs(call('MGET', unpack(keys))) do
      if not value then
        free[#free + 1] = index - 1
      end
    end
  end
  return (free[1] or lapsed[1] or behind[1]) and { 'changed', 0, free, lapsed, behind } or DONE
end

function operations.leave_line(key)
  call('ZREM', line_of(key), worker)
  call('DEL', ticket_of(key, worker))
  first_in_line(key, worker, may_have_room(call('MGET', key)[1]))
  return DONE
end

return operations, acquire_any, is_behind, waiters_elsewhere, allow_writes_when_full
