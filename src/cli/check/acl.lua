-- Tells which of the commands in ARGV this user may not run. It runs none of them.
--
-- ARGV: commands with arguments, each as JSON.
-- Reply: 1 for each that is allowed and 0 for each that is not, or nil before Redis 7.

if not redis.acl_check_cmd then
  return nil
end

local allowed = {}
for index, command in ipairs(ARGV) do
  -- It raises an error for a command that the server has had renamed or removed.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(cjson.decode(command)))
  allowed[index] = is_known and is_allowed and 1 or 0
end
return allowed
