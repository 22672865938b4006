-- The scripts run inside Redis, which embeds Lua 5.1.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit" }
max_line_length = 100
exclude_files = { "target" }
-- The proxy joins operations.lua to batch.lua as this function.
files["src/lock/wire/batch.lua"].read_globals = { "load_operations" }
