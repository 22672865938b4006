-- Stores the holds of one name, however many there are. docs/stored-layout.md has the keys.
--
-- A name's only hold is the value of its key. With more, the key has their count and lasts as long
-- as the longest, and they are entries in an index: a sorted set that is read by prefix. Each entry
-- but `t` and `v` ends with the random part of its hold's token.
--
--   t <random> <expiry> <value>   the hold itself
--   e <expiry>                    to find those that have run out, and the longest
--   f <fence>                     to find the highest
--   k <kind> <party>              to find one that is in a newcomer's way
--   p <party> <tenure>            to find a party's own
--   i <id>                        to find an id's own
--   v <seat>                      a free seat: the first, one after a taken one, or one given back
--
-- A party is a hold's HOLDER, or else its ID, or else the hold alone.

local call, find, format, sub = redis.call, string.find, string.format, string.sub
local COUNT = 'redlock-proxy:holds:'
-- More would stall the master. Those that are left count as held until later calls drop them.
local MOST_DROPPED = '100'
local several = {}

local function read_clock()
  local clock = redis.pcall('TIME')
  return clock[1] and clock[1] * 1000 + math.floor(clock[2] / 1000)
end

-- Read when it is first needed, since a name with one hold needs none.
local now

function several.parse(value, left)
  local flags, random = tonumber(sub(value, 1, 2), 16), sub(value, 17, 40)
  local is_confirmed = sub(value, 41, 41) == '|'
  local at = is_confirmed and 42 or sub(value, 66, 66) == '|' and 67 or 82
  local seat = flags % 64 >= 32 and sub(random, 1, 4)
  local hold = {
    value = value, left = left, random = random, seat = seat,
    kind = seat and 'p' .. seat or flags % 32 >= 16 and 's' or 'x',
    is_confirmed = is_confirmed, is_reservation = at == 82, is_renewed = flags % 2 == 1,
    id = false,
  }
  if flags % 8 >= 4 then
    hold.holder, hold.tenure, at = sub(value, at, at + 23), sub(value, at + 24, at + 39), at + 40
  end
  hold.id = flags % 4 >= 2 and sub(value, at, at + 23)
  hold.party = hold.holder or hold.id or random
  return hold
end

local function entries_of(hold)
  local random, expiry = hold.random, format('%015.0f', (now or 0) + hold.left)
  local entries = {
    't' .. random .. expiry .. hold.value,
    'e' .. expiry .. random,
    'k' .. hold.kind .. hold.party .. random,
  }
  if not hold.is_reservation then
    entries[4] = 'f' .. sub(hold.value, 3, 40)
  end
  if hold.party ~= random then
    local tenure = hold.kind == 'x' and hold.is_confirmed and hold.tenure
    entries[#entries + 1] = 'p' .. hold.party .. (tenure or '-') .. random
  end
  entries[#entries + 1] = hold.id and 'i' .. hold.id .. random or nil
  return entries
end

local function between(holds, from, to, limit)
  return call('ZRANGE', holds.index, '[' .. from, '(' .. to, 'BYLEX', 'LIMIT', '0', limit)
end

local function from_last(holds, prefix, limit)
  local from, to = '(' .. prefix .. '~', '[' .. prefix
  return call('ZRANGE', holds.index, from, to, 'BYLEX', 'REV', 'LIMIT', '0', limit)
end

local function hold_in(entry)
  return entry and several.parse(sub(entry, 41), sub(entry, 26, 40) - now)
end

local function hold_of(holds, entry)
  local prefix = entry and 't' .. sub(entry, -24)
  return prefix and hold_in(between(holds, prefix, prefix .. '~', '1')[1])
end

-- The holds that have an entry with this prefix, from the last. A limit of '-1' is none.
local function listed(holds, prefix, limit, with_expired)
  if holds.only then
    holds.entries = holds.entries or entries_of(holds.only)
    for _, entry in ipairs(holds.entries) do
      if sub(entry, 1, #prefix) == prefix then
        return { holds.only }
      end
    end
    return {}
  end
  local found, is_whole = {}, find(prefix, '^t')
  for _, entry in ipairs(from_last(holds, prefix, limit)) do
    local hold = is_whole and hold_in(entry) or hold_of(holds, entry)
    found[#found + 1] = (hold.left >= 0 or with_expired) and hold or nil
  end
  return found
end

local function note_seat(holds, seat)
  if not between(holds, 'kp' .. seat, 'kp' .. seat .. '~', '1')[1] then
    call('ZADD', holds.index, '0', 'v' .. seat)
  end
end

local function seat_after(seat)
  return format('%04x', tonumber(seat, 16) + 1)
end

-- Returns the error, if the master is full.
local function list(holds, hold)
  local args = {}
  for index, entry in ipairs(entries_of(hold)) do
    args[2 * index - 1], args[2 * index] = '0', entry
  end
  local added = redis.pcall('ZADD', holds.index, unpack(args))
  if type(added) == 'table' then
    return added.err
  end
  holds.count = holds.count + 1
  if hold.seat then
    call('ZREM', holds.index, 'v' .. hold.seat)
    note_seat(holds, seat_after(hold.seat))
  end
end

local function unlist(holds, hold)
  call('ZREM', holds.index, unpack(entries_of(hold)))
  holds.count = holds.count - 1
  if hold.seat then
    note_seat(holds, hold.seat)
  end
end

local function save(holds)
  local longest = from_last(holds, 'e', '1')[1]
  if not longest then
    holds.count = 0
    return call('DEL', holds.key, holds.index)
  end
  local expiry = sub(longest, 2, 16) + 0
  call('SET', holds.key, COUNT .. holds.count, 'PXAT', format('%.0f', expiry))
  -- The index must not go first. One that is left behind counts for nothing.
  call('PEXPIRE', holds.index, format('%.0f', expiry - now + 1000))
end

local function drop_expired(holds)
  local expired = between(holds, 'e', format('e%015.0f', now), MOST_DROPPED)
  for _, entry in ipairs(expired) do
    unlist(holds, hold_of(holds, entry))
  end
  if expired[1] then
    save(holds)
  end
end

-- Takes the value of a lock's key. Returns nil if that is missing or foreign.
function several.open(key, value)
  local holds = { key = key, index = 'redlock-proxy:v2:holds:' .. key, count = 1 }
  local count = value and string.match(value, '^redlock%-proxy:holds:(%d+)$')
  if count then
    now = now or read_clock()
    holds.count = tonumber(count)
    drop_expired(holds)
    return holds
  end
  local token = value and string.match(value, '^([0-9a-f]+)[|?]')
  local left = token and #token == 40 and call('PTTL', key) or -1
  holds.only = left >= 0 and several.parse(value, left)
  return holds.only and holds or nil
end

-- By the random part, which is all that a reservation shares with its token.
function several.find(holds, token)
  return listed(holds, 't' .. sub(token, 17, 40), '1')[1]
end

function several.all(holds)
  return listed(holds, 't', '-1')
end

-- Each one's value and time left, in turn.
function several.values(holds)
  local values = {}
  for index, hold in ipairs(holds and several.all(holds) or {}) do
    values[2 * index - 1], values[2 * index] = hold.value, hold.left
  end
  return values
end

function several.with_id(holds, id)
  return listed(holds, 'i' .. id, '-1')
end

-- A few of them, from the highest tenure down.
function several.of_party(holds, party)
  return listed(holds, 'p' .. party, '8')
end

function several.highest(holds)
  local highest = listed(holds, 'f', '1', true)[1]
  return highest and highest.left < 0 and listed(holds, 'e', '1')[1] or highest
end

function several.has_exclusive(holds)
  return listed(holds, 'kx', '1')[1] ~= nil
end

function several.shortest(holds)
  return holds.only or hold_of(holds, between(holds, 'e', 'e~', '1')[1])
end

-- One that is not this party's, and whose kind is from `first` to `last` in the alphabet.
function several.of_others(holds, party, first, last)
  if holds.only then
    return holds.only
  end
  local from = 'k' .. first
  while true do
    local entry = between(holds, from, 'k' .. last .. '~', '1')[1]
    if not entry or sub(entry, -48, -25) ~= party then
      return hold_of(holds, entry)
    end
    from = sub(entry, 1, -25) .. '~'
  end
end

-- A few of those below `permits`, and at least one if there is any. They follow the seat that was
-- asked for, so that masters which differ about the lowest do not keep offering those.
function several.free_seats(holds, asked, permits)
  local seats = {}
  if holds.only then
    seats[1] = permits > 1 and (tonumber(holds.only.seat, 16) + 1) % permits or nil
    return seats
  end
  local limit = format('v%04x', permits)
  local free = between(holds, 'v' .. asked, limit, '8')
  for index, entry in ipairs(free[1] and free or between(holds, 'v', limit, '8')) do
    seats[index] = tonumber(sub(entry, 2), 16)
  end
  return seats
end

local function start_index(holds)
  -- Read after the hold's time left, so that the hold loses none.
  now = read_clock()
  local failure = not now and 'it forbids TIME, which several holds on one name need'
    or redis.pcall('SET', holds.key, COUNT .. 1, 'PX', '1000').err
  if failure then
    return failure
  end
  call('DEL', holds.index)
  holds.count = 0
  list(holds, holds.only)
  holds.only = nil
end

-- Adds a hold, in place of any with the same random part. Returns the error, if that fails.
function several.put(holds, value, ttl)
  local old = listed(holds, 't' .. sub(value, 17, 40), '1', true)[1]
  if holds.only and old then
    return redis.pcall('SET', holds.key, value, 'PX', ttl).err
  end
  local is_new = holds.only or holds.count == 0
  local failure = holds.only and start_index(holds)
  if old then
    unlist(holds, old)
  end
  failure = failure or list(holds, several.parse(value, ttl + 0))
  if not failure then
    if is_new then
      note_seat(holds, '0000')
    end
    save(holds)
  end
  return failure
end

function several.remove(holds, doomed)
  if holds.only then
    return call('DEL', holds.key)
  end
  for _, hold in ipairs(doomed) do
    unlist(holds, hold)
  end
  save(holds)
end

return several
