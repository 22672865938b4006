-- The steps of a rejoin, and of the end of a change of the list. docs/maintenance.md has the
-- protocol, and docs/stored-layout.md the keys.
--
-- Every step first checks that the master is still as the proxy found it. `voter` is its field in
-- the state, or '' if it must not vote yet. `repairer` is the id of this repair if that has claimed
-- the master, and '' otherwise.

local step, master_name, prefix, marker, voter = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local repairer, claim_life = ARGV[6], ARGV[7]
local FIRST = 8

local call = redis.call
local STATE = 'redlock-proxy:v1:state'
local LISTS = 'redlock-proxy:v2:lists:' .. prefix
local RECORDS = {
  waits = 'redlock-proxy:v1:waits',
  timeouts = 'redlock-proxy:v2:timeouts',
  lists = LISTS,
}
local SEAT = 'seat:' .. master_name .. ' ' .. prefix
local KEPT, REPAIRER = 'kept:' .. SEAT, 'repairer:' .. SEAT

local seat, votes, claim, kept, top, lowest =
  unpack(call('HMGET', STATE, SEAT, voter, REPAIRER, KEPT, 'top', 'lowest'))
local life, stored_marker, history = string.match(seat or '', '^(%S+) (%x+) %d+ %d+ (%a+) ')
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

if voter ~= '' and not votes then
  return { err = 'CHANGED it no longer votes' }
elseif voter == '' and stored_marker ~= marker then
  return { err = 'CHANGED it has lost its data again' }
elseif voter == '' and history == 'voter' then
  return { err = 'CHANGED it votes already' }
elseif repairer ~= '' then
  local claimant, claimed_until = string.match(claim or '- 0', '(%S+) (%d+)')
  if claimant ~= repairer and (step ~= 'claim' or tonumber(claimed_until) > now) then
    return { err = 'CHANGED another worker has claimed it' }
  end
  call('HSET', STATE, REPAIRER, string.format('%s %.0f', repairer, now + claim_life))
end

local several = load_several()

local steps = {}

-- The checks above are all that these do.
function steps.claim()
  return 0
end
steps.check = steps.claim

function steps.time()
  return now
end

-- Each key's time left.
function steps.times()
  local reply = {}
  for at = FIRST, #ARGV do
    reply[#reply + 1] = call('PTTL', ARGV[at])
  end
  return reply
end

-- For each key, its holds' values and times left in turn. It stops early if they are many.
function steps.holds()
  local reply, length = {}, 0
  for at = FIRST, #ARGV do
    reply[#reply + 1] = several.values(several.open(ARGV[at], call('MGET', ARGV[at])[1]))
    length = length + #reply[#reply]
    if length > 2000 then
      break
    end
  end
  return reply
end

-- Takes a key, a hold's value and when that expires, again and again. An expiry of 0 takes that
-- hold back, and an empty value drops all that the key has.
function steps.write()
  call('HDEL', STATE, KEPT)
  for at = FIRST, #ARGV, 3 do
    local key, value, expiry = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    if expiry == '0' or not call('SET', key, value, 'NX', 'PXAT', expiry) then
      local holds = several.open(key, call('MGET', key)[1])
      local failure
      if not holds then
        failure = expiry ~= '0' and 'ERR another program has a key there that a lock needs'
      elseif value == '' then
        call('DEL', key, holds.index)
      elseif expiry - now > 0 then
        failure = several.put(holds, value, expiry - now)
      elseif several.find(holds, value) then
        several.remove(holds, { several.find(holds, value) })
      end
      if failure then
        return { err = failure }
      end
    end
  end
  return 0
end

-- Takes a key, a confirmed hold, and the same as a copy, again and again.
function steps.demote()
  for at = FIRST, #ARGV, 3 do
    local holds = several.open(ARGV[at], call('MGET', ARGV[at])[1])
    local hold = holds and several.find(holds, ARGV[at + 1])
    -- An adopted hold keeps the version that it has by now.
    local copy = hold and string.sub(hold.value, 1, 41) == string.sub(ARGV[at + 1], 1, 41)
      and string.sub(ARGV[at + 2], 1, 65) .. string.sub(hold.value, 41)
    local failure = copy and several.put(holds, copy, math.max(hold.left, 1))
    if failure then
      return { err = failure }
    end
  end
  return 0
end

-- The top mark, and then each record's kind, text, time left and time of lapse.
function steps.records()
  local reply = { top or '0' }
  for _, kind in ipairs({ 'waits', 'timeouts', 'lists' }) do
    local members = call('ZRANGEBYSCORE', RECORDS[kind], '0', '+inf', 'WITHSCORES')
    for index = 1, #members, 2 do
      local lapse = tonumber(members[index + 1])
      reply[#reply + 1] = { kind, members[index], math.max(lapse - now, 0), lapse }
    end
  end
  return reply
end

-- Takes a record's kind, text and time left, again and again.
function steps.write_records()
  for at = FIRST, #ARGV, 3 do
    call('ZADD', RECORDS[ARGV[at]], 'GT', now + ARGV[at + 2], ARGV[at + 1])
  end
  return 0
end

function steps.raise_marks(mark)
  if mark > (lowest or '') then
    call('HSET', STATE, 'lowest', mark, 'top', mark > (top or '') and mark or top)
  end
  return 0
end

-- The next probe finds it a voter that had no wait.
function steps.admit()
  call('HSET', STATE, SEAT, life .. ' ' .. marker .. ' 0 0 voter ',
    'admitted', string.format('%.0f', now))
  return call('HDEL', STATE, KEPT, REPAIRER)
end

function steps.admit_if_kept()
  return kept == marker and steps.admit() or { err = 'CHANGED a rejoin has begun on it' }
end

-- Unless a proxy has used that list here since it lapsed.
function steps.forget_list(list, lapse)
  local lists = call('ZRANGEBYSCORE', LISTS, lapse, '+inf', 'WITHSCORES')
  for index = 1, #lists, 2 do
    if lists[index] == list and tonumber(lists[index + 1]) == tonumber(lapse) then
      call('ZREM', LISTS, list)
      call('HDEL', STATE, 'voter:' .. string.sub(redis.sha1hex(marker .. list), 1, 24))
    end
  end
  return 0
end

return steps[step](unpack(ARGV, FIRST))
