-- The scripts run inside Redis, which embeds Lua 5.1.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit" }
max_line_length = 100
exclude_files = { "target" }
-- The proxy joins the other files of that folder to these two, as functions.
files["src/lock/wire/batch.lua"].read_globals =
  { "load_lines", "load_holds", "load_several", "load_sharing" }
files["src/lock/wire/repair.lua"].read_globals = { "load_several" }
