-- The operations on holds, but for the plain acquire and release, which batch.lua has.
--
-- Each is given a lock's key, its bucket, and its own arguments. It returns its answer, or DONE,
-- which may be followed by a new mark for the bucket.

local ANY_HEAL, worker, acquire, first_in_line, mark_of, waiters_elsewhere,
  allow_writes_when_full = ...
local call, DONE = redis.call, nil
local operations = {}

local function tombstone_of(key, token)
  return 'redlock-proxy:v1:ended:' .. token .. ':' .. key
end

local function is_held(value, token)
  return value and string.find(value, token .. '|', 1, true) == 1
end

-- '|' for a confirmed hold, '?' for an unconfirmed one, and nil for a value that no proxy wrote.
local function state_of(value)
  local token, state = string.match(value or '', '^([0-9a-f]+)([|?])')
  return token and #token == 40 and state or nil
end

-- A copy is an unconfirmed hold that may stand for a valid lease. In place of a reservation's
-- mark it has '|' and the owner.
local function is_copy(value)
  return state_of(value) == '?' and string.sub(value, 66, 66) == '|'
end

-- Tells one foreign key from another, without showing what it holds.
local function digest_of(key, value)
  local dump = value or call('EXISTS', key) == 1 and redis.pcall('DUMP', key)
  return redis.sha1hex(type(dump) == 'string' and dump or '')
end

local function delete(key)
  call('DEL', key)
  first_in_line(key, worker, true)
end

-- The value and the time left of a live, confirmed hold, or else the answer to give.
local function find_hold(key, token)
  local found = call('MGET', key, tombstone_of(key, token))
  if found[2] then
    return nil, { 'ended', 0, found[2] }
  end
  -- Time stands still in a script: a key with no time left is found, but is not revived.
  local left = is_held(found[1], token) and call('PTTL', key) or 0
  if left <= 0 then
    return nil, 'lacks'
  end
  return found[1], left
end

function operations.extend(key, _, token, more, at_least, at_most)
  local value, left = find_hold(key, token)
  if not value then
    return left
  end
  local ttl = math.max(left, math.min(math.max(left + more, at_least), at_most))
  call('PEXPIRE', key, ttl)
  return ttl ~= at_least and { 'extended', ttl } or DONE
end

-- Blocks the key with an unconfirmed hold, which keeps the mark as it is now. `place` is 'any' to
-- pass the line, 'ticket' for a worker that is in it, and 'none'.
function operations.reserve(key, bucket, token, revision, life, place)
  local ending = call('GET', tombstone_of(key, token))
  if ending then
    return { 'ended', 0, ending }
  end
  local value = place == 'any' and call('MGET', key)[1]
  if value and is_copy(value) then
    -- The heal may fail, so the copy stays, and only takes this revision.
    value = string.sub(value, 1, 41) .. revision .. string.sub(value, 66)
    call('SET', key, value, 'PX', math.max(call('PTTL', key), 1))
    return { 'reserved', 0, mark_of(bucket) }
  end
  local first, mark = place ~= 'any' and first_in_line(key), mark_of(bucket)
  local is_queued = first and not (place == 'ticket' and first == worker)
  return acquire(key, token .. '?' .. revision .. mark, nil, life, nil, is_queued)
    or { 'reserved', 0, mark }
end

-- Turns this very reservation into a hold. A new hold needs a fence above the mark that it kept.
function operations.confirm(key, bucket, value, fence, ttl, revision, purpose)
  local reserved = call('MGET', key)[1] or ''
  if string.sub(reserved, 41, 65) ~= '?' .. revision then
    return 'not held'
  elseif purpose == 'new' and fence <= string.sub(reserved, 66) then
    delete(key)
    return 'low'
  end
  ttl = is_copy(reserved) and math.max(ttl, call('PTTL', key)) or ttl
  local failure = redis.pcall('SET', key, value, 'PX', ttl).err
  return failure and { 'failed', 0, failure }, fence > mark_of(bucket) and fence
end

function operations.withdraw(key, _, revision)
  local value = call('MGET', key)[1] or ''
  if string.sub(value, 41, 65) == '?' .. revision and not is_copy(value) then
    delete(key)
  end
  return DONE
end

-- Says that the hold is here, and leaves a note for its release that it is being copied.
function operations.vouch(key, _, token, note_life)
  local value, left = find_hold(key, token)
  if not value then
    return left
  end
  local failure = redis.pcall('SET', ANY_HEAL, '1', 'PX', note_life).err
  if failure then
    return { 'failed', 0, failure }
  end
  call('SET', ANY_HEAL .. ':' .. token .. '|' .. key, '1', 'PX', note_life)
  return { 'vouched', left, string.sub(value, 42) }
end

-- Where the hold is absent, sees to it that it stays so: no heal for `life`, and no late acquire.
function operations.rule_out(key, bucket, token, fence, life)
  local found = call('MGET', key, tombstone_of(key, token))
  local copy_of = is_copy(found[1]) and string.sub(found[1], 1, 40)
  -- A token that starts with 80 is that of a copy for several holds.
  if is_held(found[1], token) or copy_of and (copy_of == token or string.find(copy_of, '^80')) then
    return { 'extended', 0 }
  elseif found[1] and string.sub(found[1], 17, 41) == string.sub(token, 17) .. '?' then
    delete(key)
  end
  life = math.max(life, call('PTTL', tombstone_of(key, token)))
  allow_writes_when_full()
  call('SET', tombstone_of(key, token), found[2] or 'lapsed', 'PX', life)
  return DONE, fence > mark_of(bucket) and fence
end

-- With no `life` the token may be made up, so the tombstone is written only beside its hold.
function operations.write_tombstone(key, _, token, ending, life)
  if life == 0 and not is_held(call('MGET', key)[1], token) then
    return DONE
  end
  allow_writes_when_full()
  -- At the least, it must outlast the lease's next renewal.
  life = life > 0 and life or math.max(call('PTTL', key), 0) + 1000
  call('SET', tombstone_of(key, token), call('GET', tombstone_of(key, token)) or ending, 'PX', life)
  return DONE
end

function operations.delete_foreign(key, _, digest)
  local value = call('MGET', key)[1]
  if state_of(value) or digest_of(key, value) ~= digest or call('EXISTS', key) == 0 then
    return 'not held'
  end
  delete(key)
  return DONE
end

function operations.inspect(key)
  local value, waiters = call('MGET', key)[1], waiters_elsewhere(key)
  value = is_copy(value) and string.sub(value, 1, 40) .. string.sub(value, 66) or value
  local state = state_of(value)
  -- A reservation is nobody's lock yet, so it gets the PTTL of a missing key.
  local left = state == '?' and -2 or call('PTTL', key)
  return { 'seen', left, state and value or digest_of(key, value), waiters }
end

function operations.list(_, _, cursor, pattern, page_size)
  local page = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', page_size)
  return { 'page', 0, page[1], page[2] }
end

return operations
