-- Builds all that a client's script can see, and returns the function that runs one.
--
-- sandbox.rs counts instructions, but cannot interrupt a function that is written in C. So each
-- such function here does little work for its memory, or is paid for before it runs. That leaves
-- out gsub, gmatch and sort. xpcall is left out too, since its handler would run uncounted.

local call_redis, sha1hex, refuse, spend = ...
local error, pcall, rawget, select, type, unpack = error, pcall, rawget, select, type, unpack
local find, match, rep = string.find, string.match, string.rep
local modf = math.modf

-- A position in a list, as Lua's own functions read it. It may be given as a string.
local function position(value)
  return (modf(value))
end

local function read_only(members, prefix)
  return setmetatable({}, {
    __index = setmetatable(members, {
      __index = function(_, name)
        refuse(prefix .. tostring(name))
      end,
    }),
    __newindex = function()
      error('Attempt to modify a readonly table', 2)
    end,
  })
end

local function pick(from, names)
  local picked = {}
  for name in string.gmatch(names, '%S+') do
    picked[name] = from[name]
  end
  return picked
end

-- A pattern can try every length for each of its repetitions, from every start.
local function pay_for_search(text, pattern, is_plain)
  local length, at = #tostring(text) + 1, 0
  pattern = tostring(pattern)
  local steps = length * (#pattern + 1)
  while not is_plain do
    at = find(pattern, '[*+?b-]', at + 1)
    if not at then
      break
    elseif not find(pattern, '^b', at) or find(pattern, '^%%', at - 1) then
      steps = steps * length
    end
  end
  spend(steps)
end

local strings = pick(string, 'byte char format len lower reverse sub upper')

function strings.find(text, pattern, from, is_plain)
  pay_for_search(text, pattern, is_plain)
  return find(text, pattern, from, is_plain)
end

function strings.match(text, pattern, from)
  pay_for_search(text, pattern)
  return match(text, pattern, from)
end

function strings.rep(text, count)
  spend(tonumber(count) or 0)
  return rep(text, count)
end

-- A table's length can be huge with few members, so its loops must be counted.
local tables = pick(table, 'concat getn')

function tables.insert(list, ...)
  local at, value = ...
  if select('#', ...) == 1 then
    at, value = #list + 1, at
  end
  at = position(at)
  for index = #list, at, -1 do
    list[index + 1] = list[index]
  end
  list[at] = value
end

function tables.remove(list, at)
  local last = #list
  at = position(at or last)
  if at >= 1 and at <= last then
    local value = list[at]
    for index = at, last - 1 do
      list[index] = list[index + 1]
    end
    list[last] = nil
    return value
  end
end

local redis = { sha1hex = sha1hex, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3 }

function redis.pcall(...)
  return call_redis({ ... }, select('#', ...))
end

function redis.call(...)
  local reply = call_redis({ ... }, select('#', ...))
  if type(reply) == 'table' and reply.err then
    error(reply)
  end
  return reply
end

function redis.status_reply(text)
  return { ok = text }
end

function redis.error_reply(text)
  text = find(text, '^%-') and text:sub(2) or text
  return { err = find(text, ' ', 1, true) and text or 'ERR ' .. text }
end

function redis.log() end

function redis.replicate_commands()
  return true
end

local globals =
  pick(_G, 'assert error ipairs next pairs rawequal rawget select tonumber tostring type')
globals.redis = read_only(redis, 'redis.')
globals.server = globals.redis
globals.string = read_only(strings, 'string.')
globals.table = read_only(tables, 'table.')
globals.math = read_only(pick(math, 'abs ceil floor fmod huge max min modf pow sqrt'), 'math.')

local function pack(...)
  return { count = select('#', ...), ... }
end

-- Lua's pcall adds its flag to the results without making room, so it is only ever given one.
local function call_packed(callee, ...)
  return pack(callee(...))
end

local function call_for_first(callee)
  return (callee())
end

function globals.pcall(...)
  local is_ok, result = pcall(call_packed, ...)
  if is_ok then
    return true, unpack(result, 1, result.count)
  end
  -- A refusal or a limit ends the whole script. Those are raised from Rust, or for want of memory.
  if type(result) == 'userdata' or result == 'not enough memory' then
    error(result, 0)
  end
  return false, type(result) == 'table' and rawget(result, 'err') or result
end

-- The C function overflows on a range that is wide enough.
function globals.unpack(list, first, last)
  first, last = position(first or 1), position(last or #list)
  if not (first > -1e6 and first < 1e6 and last > -1e6 and last < 1e6) then
    error('too many results to unpack', 2)
  end
  return unpack(list, first, last)
end

local environment = read_only(globals, '')
-- From here on, a string's methods are the guarded ones.
getmetatable('').__index = globals.string

return function(script, keys, arguments)
  globals.KEYS, globals.ARGV = keys, arguments
  return pcall(call_for_first, setfenv(script, environment))
end
