-- The operations on holds, but for the plain acquire and release, which batch.lua has.
--
-- Each is given a lock's key, its bucket, and its own arguments. It returns its answer, or DONE,
-- and then perhaps a new mark for the bucket.

local STATE, ANY_HEAL, ANY_WATCH, worker, first_in_line, mark_of, sharing, acquire_any, is_behind,
  waiters_elsewhere, allow_writes_when_full = ...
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

local function is_count(value)
  return value and string.find(value, '^redlock%-proxy:holds:%d+$')
end

-- Takes what the lock's key has. Returns what this token has there in any state, and its time left.
-- Where the name has several holds, those follow, and must be passed to `store` and `delete`.
local function find_own(key, stored, token)
  if stored and string.find(stored, string.sub(token, 17, 40), 17, true) == 17 then
    return stored, call('PTTL', key)
  elseif is_count(stored) then
    local holds = sharing().several.open(key, stored)
    local hold = sharing().several.find(holds, token)
    return hold and hold.value, hold and hold.left, holds
  end
end

-- Returns the error, if it fails.
local function store(key, holds, value, ttl)
  if holds then
    return sharing().several.put(holds, value, ttl)
  end
  return redis.pcall('SET', key, value, 'PX', ttl).err
end

local function delete(key, holds, token)
  if holds then
    sharing().several.remove(holds, { sharing().several.find(holds, token) })
  else
    call('DEL', key)
  end
  first_in_line(key, worker, true)
end

-- As `find_own` for a live, confirmed hold. Otherwise nil, and the answer to give.
local function find_hold(key, token)
  local found = call('MGET', key, tombstone_of(key, token))
  if found[2] then
    return nil, { 'ended', 0, found[2] }
  end
  local value, left, holds = find_own(key, found[1], token)
  -- Time stands still in a script: a key with no time left is found, but is not revived.
  if not is_held(value, token) or left <= 0 then
    return nil, 'lacks'
  end
  return value, left, holds
end

-- The last two are for an adopted hold, whose version follows its token.
function operations.extend(key, _, token, more, at_least, at_most, version, shortens_up_to)
  local value, left, holds = find_hold(key, token)
  if not value then
    return left
  elseif version then
    local old = string.sub(value, 42, 57)
    left = shortens_up_to and old <= shortens_up_to and 0 or left
    value = token .. '|' .. (old > version and old or version) .. string.sub(value, 58)
    allow_writes_when_full()
  end
  local ttl = math.max(left, math.min(math.max(left + more, at_least), at_most))
  if version then
    local failure = store(key, holds, value, ttl)
    if failure then
      return { 'failed', 0, failure }
    end
  elseif holds then
    store(key, holds, value, ttl)
  else
    call('PEXPIRE', key, ttl)
  end
  return ttl ~= at_least and { 'extended', ttl } or DONE
end

-- Blocks rivals with an unconfirmed hold, which keeps the mark as it is now. `is_behind` has the
-- values of `place`, which is 'any' for a heal.
function operations.reserve(key, bucket, token, terms, revision, life, permits, place)
  local found, mark = call('MGET', key, tombstone_of(key, token)), mark_of(bucket)
  if found[2] then
    return { 'ended', 0, found[2] }
  end
  local value, left, holds = find_own(key, found[1], token)
  if value and is_copy(value) and place == 'any' then
    -- The heal may fail, so the copy stays, and only takes this revision.
    value = string.sub(value, 1, 41) .. revision .. string.sub(value, 66)
    local failure = store(key, holds, value, math.max(left, 1))
    return failure and { 'failed', 0, failure } or { 'reserved', 0, mark }
  elseif value then
    return { 'held', left, string.sub(value, 1, 41) }
  end
  value = token .. '?' .. revision .. mark .. terms
  return acquire_any(key, bucket, value, nil, life, is_behind(key, place), permits)
    or { 'reserved', 0, mark }
end

-- Turns this very reservation into a hold. A new hold needs a fence above the mark that it kept.
function operations.confirm(key, bucket, value, fence, ttl, revision, purpose)
  local reserved, left, holds = find_own(key, call('MGET', key)[1], value)
  local answer
  reserved = reserved or ''
  if string.sub(reserved, 41, 65) ~= '?' .. revision then
    return 'not held'
  elseif purpose == 'new' and fence <= string.sub(reserved, 66, 81) then
    delete(key, holds, value)
    return 'low'
  elseif purpose == 'new' and string.find(value, '^.[4-7]') then
    value, answer = sharing().inherit(holds, value, fence)
  end
  local failure = store(key, holds, value, is_copy(reserved) and math.max(ttl, left) or ttl)
  if failure then
    return { 'failed', 0, failure }
  end
  return answer, fence > mark_of(bucket) and fence
end

-- Stores the fence that a HOLDER's grant reported, for the grants inside it to inherit.
function operations.set_tenure(key, _, token, tenure)
  local value, left, holds = find_hold(key, token)
  if value then
    store(key, holds, sharing().with_tenure(value, tenure), left)
  end
  return DONE
end

function operations.withdraw(key, _, token, revision)
  local value, _, holds = find_own(key, call('MGET', key)[1], token)
  if value and string.sub(value, 41, 65) == '?' .. revision and not is_copy(value) then
    delete(key, holds, token)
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
  local value, _, holds = find_own(key, found[1], token)
  if is_held(value, token) or is_copy(value) then
    return { 'extended', 0 }
  elseif state_of(value) == '?' then
    delete(key, holds, token)
  end
  life = math.max(life, call('PTTL', tombstone_of(key, token)))
  allow_writes_when_full()
  call('SET', tombstone_of(key, token), found[2] or 'lapsed', 'PX', life)
  return DONE, fence > mark_of(bucket) and fence
end

-- With no `life` the token may be made up, so the tombstone is written only beside its hold.
function operations.write_tombstone(key, _, token, ending, life)
  local value, left = find_own(key, call('MGET', key)[1], token)
  if life == 0 and not is_held(value, token) then
    return DONE
  end
  allow_writes_when_full()
  -- At the least, it must outlast the lease's next renewal.
  life = life > 0 and life or math.max(left, 0) + 1000
  call('SET', tombstone_of(key, token), call('GET', tombstone_of(key, token)) or ending, 'PX', life)
  return DONE
end

function operations.end_renewals(key, _, id)
  local holds = sharing().several.open(key, call('MGET', key)[1])
  if holds then
    sharing().end_renewals(holds, id)
  end
  return DONE
end

function operations.delete_foreign(key, _, digest)
  local value = call('MGET', key)[1]
  local is_ours = state_of(value) or is_count(value)
  if is_ours or digest_of(key, value) ~= digest or call('EXISTS', key) == 0 then
    return 'not held'
  end
  delete(key)
  return DONE
end

-- Shows the hold with the highest fence, or with `scope` 'all', the others too. For `watch_life`,
-- changes of this lock are then published.
function operations.inspect(key, _, scope, watch_life)
  local value, waiters = call('MGET', key)[1], waiters_elsewhere(key)
  local left, count, all, is_exclusive = call('PTTL', key), 1, {}, false
  if is_count(value) then
    local several = sharing().several
    local holds = several.open(key, value)
    local highest = several.highest(holds)
    value, left, count = highest and highest.value, highest and highest.left or -2, holds.count
    is_exclusive = several.has_exclusive(holds)
    all = scope == 'all' and several.values(holds) or all
  end
  if watch_life > 0 then
    allow_writes_when_full()
    call('SET', 'redlock-proxy:v2:watched:' .. key, '1', 'PX', watch_life)
    call('SET', ANY_WATCH, '1', 'PX', watch_life)
    call('HSET', STATE, 'watches', '1')
  end
  local state = state_of(value)
  -- A reservation is nobody's lock yet, so it gets the PTTL of a missing key.
  left = state == '?' and not is_copy(value) and -2 or left
  value = left == -2 and '' or state and value or '#' .. digest_of(key, value)
  return { 'seen', left, value, waiters, count, is_exclusive and 1 or 0, all }
end

function operations.list(_, _, cursor, pattern, page_size)
  local page = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', page_size)
  return { 'page', 0, page[1], page[2] }
end

return operations
