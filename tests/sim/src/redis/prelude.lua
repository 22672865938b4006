-- The globals that Redis gives a script, and its ban on others.

local pcall_command, sha1hex, unpack_values = ...

local function call_command(...)
  local reply = pcall_command(...)
  if type(reply) == 'table' and reply.err then
    error(reply.err)
  end
  return reply
end

rawset(_G, 'redis', { call = call_command, pcall = pcall_command, sha1hex = sha1hex })
rawset(_G, 'cmsgpack', { unpack = unpack_values })

local function refuse(_, name)
  error('a script used the global ' .. tostring(name))
end

setmetatable(_G, { __index = refuse, __newindex = refuse })
