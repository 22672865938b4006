-- Which holds may stand together, and what an ID and a HOLDER mean. batch.lua needs none of this
-- for a plain lock. docs/safety.md has the reasons.

local several, acquire = ...
local call, sub = redis.call, string.sub
local MOST_HOLDS = 10000
local sharing = { several = several }

local function may_stand(one, other)
  return one.party == other.party
    or one.kind == 's' and other.kind == 's'
    or one.seat and other.seat and one.seat ~= other.seat
end

local function rival_of(holds, hold)
  local find, party, other = several.of_others, hold.party
  if hold.kind == 's' then
    other = find(holds, party, 'x', 'x') or find(holds, party, 'p', 'p')
  else
    local seats = hold.seat and hold.kind or 'p'
    other = find(holds, party, 's', 'x') or find(holds, party, seats, seats)
  end
  return other and not may_stand(hold, other) and other
end

-- A party has one permit, however many holds it has. Returns its seats, unless this is one of them.
local function other_seats(own, hold)
  local seats = {}
  for _, other in ipairs(own) do
    if other.seat == hold.seat then
      return nil
    end
    seats[#seats + 1] = other.seat and tonumber(other.seat, 16) or nil
  end
  return seats[1] and seats
end

function sharing.with_tenure(value, tenure)
  return sub(value, 1, 65) .. tenure .. sub(value, 82)
end

-- The value to store for a HOLDER's new hold, and the answer if it inherits a fence.
local function inherit(value, fence, own)
  local outer = own[1]
  local tenure = outer and outer.kind == 'x' and outer.is_confirmed and outer.tenure
  local answer = tenure and { 'nested', 0, tenure }
  return sharing.with_tenure(value, tenure or fence), answer
end

function sharing.inherit(holds, value, fence)
  local own = holds and several.of_party(holds, several.parse(value).party)
  return inherit(value, fence, own or {})
end

-- As `acquire` in batch.lua, for any hold or reservation. Also returns whether it was granted.
function sharing.acquire(key, value, fence, ttl, mark, is_queued, permits)
  local hold, stored = several.parse(value), call('MGET', key)[1]
  if hold.id and call('EXISTS', 'redlock-proxy:v2:ended:' .. hold.id .. ':' .. key) == 1 then
    return { 'ended', 0, 'released' }
  end
  local holds, answer = several.open(key, stored), nil
  local rival = holds and rival_of(holds, hold)
  if rival and not (rival.seat and hold.seat) then
    return { 'held', math.max(rival.left, 0), sub(stored, 1, 41) }
  end
  local own = holds and hold.party ~= hold.random and several.of_party(holds, hold.party) or {}
  if hold.tenure and hold.is_confirmed then
    value, answer = inherit(value, fence, own)
  end
  if not holds then
    local refusal = acquire(key, value, fence, ttl, mark, is_queued)
    return refusal, not refusal
  elseif is_queued and not own[1] then
    return 'queued'
  end
  local own_seats = hold.seat and other_seats(own, hold)
  if own_seats or rival then
    local shortest = several.shortest(holds)
    local seats = own_seats or several.free_seats(holds, hold.seat, permits)
    return { 'seats', math.max(shortest.left, 0), seats, tonumber(shortest.seat or '0', 16) }
  elseif holds.count >= MOST_HOLDS then
    return 'full'
  elseif mark and mark >= fence then
    return 'low'
  end
  local failure = several.put(holds, value, ttl)
  return failure and { 'failed', 0, failure } or answer, not failure
end

-- Tells the renewals of an id's holds that those were released, and returns the holds.
function sharing.end_renewals(holds, id)
  local found = several.with_id(holds, id)
  for _, hold in ipairs(found) do
    local tombstone = 'redlock-proxy:v1:ended:' .. sub(hold.value, 1, 40) .. ':' .. holds.key
    if hold.is_renewed then
      -- Out of memory, a script may go on writing once it has deleted.
      call('DEL', 'redlock-proxy:v1:nothing')
      call('SET', tombstone, 'released', 'NX', 'PX', hold.left + 1000)
    end
  end
  return found
end

-- Ends a token's hold, and all of its id's. Returns whether it removed any, whether that token's
-- was confirmed, and whether another's was.
function sharing.release(key, stored, head, id)
  local holds = several.open(key, stored)
  local doomed = holds and (id and sharing.end_renewals(holds, id) or { several.find(holds, head) })
  if not (doomed and doomed[1]) then
    return false
  end
  local was_held, had_others = false, false
  for _, hold in ipairs(doomed) do
    local is_own = sub(hold.value, 1, 41) == head
    was_held, had_others = was_held or is_own, had_others or hold.is_confirmed and not is_own
  end
  if had_others and not id then
    -- The token is made up, but for its random part.
    return false
  end
  several.remove(holds, doomed)
  return true, was_held, had_others
end

-- Ends an adopted hold, unless its version is above the one that follows the token in `head`.
-- Returns whether it did, whether that was more than a reservation, and whether it spared one.
function sharing.release_up_to(key, stored, head)
  local holds = several.open(key, stored)
  local hold = holds and several.find(holds, head)
  if not hold then
    return false
  end
  local version = not hold.is_reservation and sub(string.match(hold.value, '|(%d*)'), 1, 16)
  if version and version > sub(head, 42) then
    return false, false, true
  end
  several.remove(holds, { hold })
  return true, not hold.is_reservation
end

return sharing
