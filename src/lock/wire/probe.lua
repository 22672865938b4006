-- Reports what a master is, and keeps the restart guard's marker and records on it.
-- docs/stored-layout.md has the keys.
--
-- mode: 'plain' (no guard), 'look' (change nothing) or 'keep'.
-- Reply: names and values in turn, all as text.

local mode, new_marker, history, founders = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local own_wait, known_wait, record_life = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
local prefix, placement, claim, master_name = ARGV[8], ARGV[9], ARGV[10], ARGV[11]
local may_admit, timeout, list_life = ARGV[12], ARGV[13], ARGV[14]
local list, list_claim, neighbour = ARGV[15], ARGV[16], ARGV[17]

local STATE = 'redlock-proxy:v1:state'
local WAITS = 'redlock-proxy:v1:waits'
local TIMEOUTS = 'redlock-proxy:v2:timeouts'
local RECORD = 'redlock-proxy:v1:placement:' .. prefix
local LISTS = 'redlock-proxy:v2:lists:' .. prefix
-- A server that has only served another pool, or under another name, lacks this one's locks.
local SEAT = 'seat:' .. master_name .. ' ' .. prefix
local KEPT, REPAIRER = 'kept:' .. SEAT, 'repairer:' .. SEAT

local reply = {}

local function report(name, value)
  reply[#reply + 1] = name
  reply[#reply + 1] = type(value) == 'number' and string.format('%.0f', value) or value or ''
end

-- Without the guard, a master whose ACL hides INFO is taken on trust.
local function info(section)
  local text = (mode == 'plain' and redis.pcall or redis.call)('INFO', section)
  return function(name)
    return type(text) == 'string' and string.match(text, '\n' .. name .. ':([^\r]*)') or ''
  end
end

local server, replication, memory = info('server'), info('replication'), info('memory')
local evicts = (tonumber(memory('maxmemory')) or 0) > 0 and memory('maxmemory_policy')
local is_replica = replication('role') == 'slave'
local is_cluster = info('cluster')('cluster_enabled') == '1'
local run_id = server('run_id')
report('run_id', run_id)
report('role', is_cluster and 'cluster' or is_replica and 'replica' or 'master')
report('eviction', evicts ~= 'noeviction' and evicts)
local never_evicts = memory('maxmemory') == '0' or memory('maxmemory_policy') == 'noeviction'
report('eviction_hidden', not never_evicts and (evicts or '') == '' and '1')
if is_cluster then
  return reply
end

local top, seat, lowest, kept, repairer, admitted =
  unpack(redis.call('HMGET', STATE, 'top', SEAT, 'lowest', KEPT, REPAIRER, 'admitted'))
local clock = (mode == 'plain' and redis.pcall or redis.call)('TIME')
report('top', top)
report('time', clock[1] and clock[1] * 1000000 + clock[2])
if mode == 'plain' then
  return reply
end

local may_write = mode == 'keep' and not is_replica
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function write(...)
  if may_write then
    redis.call(...)
  end
end

-- The field of the state that lets the proxies of one list have this master's vote.
local function voter_field(marker, of_list)
  return 'voter:' .. string.sub(redis.sha1hex(marker .. of_list), 1, 24)
end

-- A promotion leaves a second replication id, until that is cleared. Its command stays counted.
local function was_always_master()
  local calls = info('commandstats')
  return not is_replica and string.find(replication('master_replid2'), '^0+$')
    and calls('cmdstat_replicaof') .. calls('cmdstat_slaveof') .. calls('cmdstat_failover') == ''
end

-- Out of memory, a script may go on writing once it has deleted.
write('ZREMRANGEBYSCORE', WAITS, '-inf', now)
write('ZADD', WAITS, 'GT', now + record_life, own_wait)
write('ZREMRANGEBYSCORE', TIMEOUTS, '-inf', now)
write('ZADD', TIMEOUTS, 'GT', now + list_life, timeout)

local longest, longest_left = 0, 0
local waits = redis.call('ZRANGEBYSCORE', WAITS, now, '+inf', 'WITHSCORES')
for index = 1, #waits, 2 do
  if tonumber(waits[index]) > longest then
    longest, longest_left = tonumber(waits[index]), waits[index + 1] - now
  end
end

-- The marker.

local lists = redis.call('ZRANGEBYSCORE', LISTS, '0', '+inf', 'WITHSCORES')
local life = run_id .. ':' .. replication('master_replid')
local stored_life, marker, since, wait, stored_history, known_founders =
  string.match(seat or '', '^(%S+) (%x+) (%d+) (%d+) (%a+) (.*)$')
local has_own_data = stored_life and stored_life ~= life and was_always_master()
if has_own_data and string.find(stored_life, run_id .. ':', 1, true) == 1 then
  -- A master also changes its replication id when it is backed up, or gains its first replica.
  write('HSET', STATE, SEAT, life .. string.sub(seat, #stored_life + 1))
  stored_life = life
end
if stored_life ~= life then
  write('HDEL', STATE, 'voter:' .. (marker or ''), KEPT, REPAIRER)
  for index = 1, #lists, 2 do
    write('HDEL', STATE, voter_field(marker or '', lists[index]))
  end
  kept = has_own_data and (stored_history == 'voter' or kept == marker) and new_marker
  if kept then
    write('HSET', STATE, KEPT, kept)
  end
  marker, since, wait, known_founders, repairer = new_marker, now, 0, '', nil
  history = seat and 'used' or history
elseif stored_history ~= 'new' then
  history = stored_history
end
if history ~= 'voter' then
  wait = math.max(wait, known_wait, longest)
  -- A clock that was set back must not add to the wait for ever.
  since = math.min(since, now)
  if string.find(founders, marker, 1, true) then
    history, known_founders = 'voter', founders
  elseif now >= since + wait and (may_admit == marker or mode == 'look') then
    history = 'voter'
  elseif wait > longest and since + wait > now then
    -- This may be the last trace of a proxy with a higher max_ttl.
    longest, longest_left = wait, since + wait - now
  end
  seat = string.format('%s %s %.0f %.0f %s ', life, marker, since, wait, history)
  write('HSET', STATE, SEAT, seat .. known_founders)
end
if history == 'voter' then
  -- Its marks from before the wait are lost, but no fence was as high as the time of its end.
  local least = string.format('%016.0f', (since + wait) * 1000)
  if known_founders == '' and least > (lowest or '') then
    write('HSET', STATE, 'lowest', least, 'top', least > (top or '') and least or top)
  end
end
report('longest_wait', longest)
report('longest_wait_left', longest_left)
report('marker', not is_replica and marker)
report('history', history)
report('wait_left', history == 'voter' and 0 or since + wait - now)
report('founders', known_founders)
report('kept', kept == marker and '1')
report('repair_left', math.max((string.match(repairer or '', '%d+$') or 0) - now, 0))
if mode == 'look' then
  -- In this time proxies see its vote, and heal what they granted while it rejoined.
  report('has_just_rejoined', math.abs(now - (tonumber(admitted) or 0)) < 1000 and '1')
end
if is_replica then
  return reply
end

-- The placement record.

local recorded = redis.call('GET', RECORD)
local left = math.max(redis.call('PTTL', RECORD), 0)
if claim ~= 'none' and recorded == placement or claim == 'create' and not recorded then
  write('SET', RECORD, placement, 'PX', math.max(left, record_life))
  recorded = placement
end
report('placement', recorded)
report('placement_left', left)

-- The lists of masters that are in use. A list that is not here yet may join only its neighbour.

local drops, is_listed, has_stranger = list_claim == 'replace', false, false
for index = 2, #lists, 2 do
  drops = drops and tonumber(lists[index]) <= now
end
for index = 1, #lists, 2 do
  local other = lists[index]
  if other == list then
    is_listed = true
    report('list_left', math.max(lists[index + 1] - now, 0))
  elseif drops and other ~= neighbour then
    write('ZREM', LISTS, other)
    write('HDEL', STATE, voter_field(marker, other))
  else
    has_stranger = has_stranger or other ~= neighbour
    report('other_list', string.format('%.0f %s', math.max(lists[index + 1] - now, 0), other))
  end
end
if list_claim ~= 'none' and (is_listed or not has_stranger) then
  write('ZADD', LISTS, 'GT', now + list_life, list)
  report('listed', '1')
  if history == 'voter' then
    write('HSET', STATE, voter_field(marker, list), '1')
  end
end
report('voter', voter_field(marker, list))
return reply
