-- Goes before check.lua in a pool that has a `fence_namespace`.
--
-- A proxy with no namespace, or of an older release, knows only the mark lock:<name>. So that mark
-- is still raised, but is then written with a leading zero. Such a proxy reads the same number, and
-- drops the zero whenever it lets a command through. The zero thus says that the highest fence came
-- from a namespace, and that these two fields tell more:
--   ns:<namespace>:<name>  the highest fence in that namespace
--   ns::<name>             the highest fence that came with no namespace
-- Both have the form of lock:<name>, and are dropped in the same way.
-- luacheck: ignore 211/in_namespace

-- Returns the lowest fence that may pass, this namespace's own mark as it is stored, and a function
-- that stores a fence. `shared` is the fence in lock:<name>, if there is one.
local function in_namespace(namespace, name, shared, floor)
  local own_field, outside_field = 'ns:' .. namespace .. ':' .. name, 'ns::' .. name
  local stored = redis.call('HMGET', KEYS[1], own_field, outside_field)
  local outside = shared or floor
  local lowest = outside
  if shared and string.find(shared, '^0%d') then
    local own = string.match(stored[1] or '', '^%d+') or floor
    outside = string.match(stored[2] or '', '^%d+') or floor
    lowest = tonumber(own) > tonumber(outside) and own or outside
  end
  return lowest, stored[1], function(fence, used)
    if not shared or tonumber(fence) > tonumber(shared) then shared = '0' .. fence end
    return redis.pcall('HSET', KEYS[1], own_field, fence .. used, outside_field, outside .. used,
      'lock:' .. name, shared .. used)
  end
end
