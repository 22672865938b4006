-- The scripts run inside Redis, which embeds Lua 5.1.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit" }
max_line_length = 100
exclude_files = { "target" }
-- The proxy joins lines.lua and holds.lua to batch.lua as these functions.
files["src/lock/wire/batch.lua"].read_globals = { "load_lines", "load_holds" }
