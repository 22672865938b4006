-- Reports what a master is, and keeps the restart guard's marker and records on it.
-- docs/safety.md has the stored layout.
--
-- mode: 'plain' (no guard), 'look' (change nothing) or 'keep'.
-- Reply: names and values in turn, all as text.

local mode, new_marker, history, founders = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local own_wait, known_wait, record_life = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
local prefix, placement, claim, master_name = ARGV[8], ARGV[9], ARGV[10] == '1', ARGV[11]
local may_admit = ARGV[12]

local STATE = 'redlock-proxy:v1:state'
local WAITS = 'redlock-proxy:v1:waits'
-- A server that has only served another pool, or under another name, lacks this one's locks.
local SEAT = 'seat:' .. master_name .. ' ' .. prefix
local RECORD = 'redlock-proxy:v1:placement:' .. prefix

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
report('run_id', server('run_id'))
report('role', is_cluster and 'cluster' or is_replica and 'replica' or 'master')
report('eviction', evicts ~= 'noeviction' and evicts)
local never_evicts = memory('maxmemory') == '0' or memory('maxmemory_policy') == 'noeviction'
report('eviction_hidden', not never_evicts and (evicts or '') == '' and '1')
if is_cluster then
  return reply
end

local stored = redis.call('HMGET', STATE, 'top', SEAT, 'lowest')
local clock = (mode == 'plain' and redis.pcall or redis.call)('TIME')
report('top', stored[1])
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

-- Out of memory, a script may go on writing once it has deleted.
write('ZREMRANGEBYSCORE', WAITS, '-inf', now)
write('ZADD', WAITS, 'GT', now + record_life, own_wait)

local longest, longest_left = 0, 0
local waits = redis.call('ZRANGEBYSCORE', WAITS, now, '+inf', 'WITHSCORES')
for index = 1, #waits, 2 do
  if tonumber(waits[index]) > longest then
    longest, longest_left = tonumber(waits[index]), waits[index + 1] - now
  end
end

local life = server('run_id') .. ':' .. replication('master_replid')
local stored_life, marker, since, wait, stored_history, known_founders =
  string.match(stored[2] or '', '^(%S+) (%x+) (%d+) (%d+) (%a+) (.*)$')
if stored_life ~= life then
  write('HDEL', STATE, 'voter:' .. (marker or ''))
  marker, since, wait, known_founders = new_marker, now, 0, ''
  history = stored[2] and 'used' or history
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
  local seat = string.format('%s %s %.0f %.0f %s ', life, marker, since, wait, history)
  write('HSET', STATE, SEAT, seat .. known_founders)
end
if history == 'voter' then
  -- Its marks from before the wait are lost, but no fence was as high as the time of its end.
  local lowest = string.format('%016.0f', (since + wait) * 1000)
  if known_founders == '' and lowest > (stored[3] or '') then
    local top = lowest > (stored[1] or '') and lowest or stored[1]
    write('HSET', STATE, 'lowest', lowest, 'top', top)
  end
  write('HSET', STATE, 'voter:' .. marker, '1')
end
report('longest_wait', longest)
report('longest_wait_left', longest_left)
report('marker', not is_replica and marker)
report('history', history)
report('wait_left', history == 'voter' and 0 or since + wait - now)
report('founders', known_founders)

if not is_replica then
  local recorded = redis.call('GET', RECORD)
  local left = math.max(redis.call('PTTL', RECORD), 0)
  if claim and (not recorded or recorded == placement) then
    write('SET', RECORD, placement, 'PX', math.max(left, record_life))
    recorded = placement
  end
  report('placement', recorded)
  report('placement_left', left)
end
return reply
