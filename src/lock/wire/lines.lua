-- The operations on lines of waiters, in the form that holds.lua describes.

local STATE, ANY_LINE, worker, acquire, first_in_line, mark_of = ...
local call, DONE = redis.call, nil
local operations = {}
-- Longer than the head of a line ever goes without an attempt.
local LINE_LIFE = '30000'

local function line_of(key)
  return 'redlock-proxy:v1:line:' .. key
end

local function ticket_of(key, waiting_worker)
  return 'redlock-proxy:v1:ticket:' .. waiting_worker .. ':' .. key
end

-- Out of memory, a script may go on writing once it has deleted.
local function allow_writes_when_full()
  call('DEL', 'redlock-proxy:v1:nothing')
end

local function waiters_elsewhere(key)
  local waiters = 0
  for _, waiting in ipairs(call('ZRANGE', line_of(key), '0', '-1')) do
    waiters = waiters + (waiting ~= worker and tonumber(call('GET', ticket_of(key, waiting))) or 0)
  end
  return waiters
end

local function note_that_lines_exist(lease)
  if not call('SET', ANY_LINE, '1', 'PX', lease, 'GET') then
    call('HSET', STATE, 'lines', '1')
  end
end

function operations.acquire_in_line(key, bucket, value, fence, ttl, arrival, waiters, lease)
  local line = line_of(key)
  local has_moved = redis.pcall('ZADD', line, 'CH', arrival, worker)
  if type(has_moved) == 'table' then
    return { 'failed', 0, has_moved.err }
  end
  call('PEXPIRE', line, LINE_LIFE)
  call('SET', ticket_of(key, worker), waiters, 'PX', lease)
  note_that_lines_exist(lease)
  local is_queued = first_in_line(key) ~= worker
  local refusal = acquire(key, value, fence, ttl, not is_queued and mark_of(bucket), is_queued)
  if refusal == 'queued' and has_moved == 1 then
    -- If this ticket was first until now, nobody has told the one that is.
    first_in_line(key, worker, true)
  end
  return refusal, fence
end

-- Renews this worker's tickets. Lists, from 0, the locks that are free and the tickets that lapsed.
function operations.keep_tickets(_, _, lease, keys)
  local values, tickets, free, lapsed = call('MGET', unpack(keys)), ticket_of('', worker), {}, {}
  for index, key in ipairs(keys) do
    if call('PEXPIRE', tickets .. key, lease) == 0 then
      lapsed[#lapsed + 1] = index - 1
    elseif #keys <= 32 then
      -- Proxies of the first release shorten a line's life to their own ticket's.
      call('PEXPIRE', line_of(key), LINE_LIFE)
    end
    if not values[index] then
      free[#free + 1] = index - 1
    end
  end
  allow_writes_when_full()
  note_that_lines_exist(lease)
  return (free[1] or lapsed[1]) and { 'changed', 0, free, lapsed } or DONE
end

function operations.leave_line(key)
  call('ZREM', line_of(key), worker)
  call('DEL', ticket_of(key, worker))
  first_in_line(key, worker, call('EXISTS', key) == 0)
  return DONE
end

return operations, waiters_elsewhere, allow_writes_when_full
