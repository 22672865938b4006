# The usual set-up: locks on five masters, data on two shards.
# Check a file with `redlock-proxy -t -c FILE`. docs/settings.md has every key.
main:
  listen: 127.0.0.1:22121
  timeout: 1000                   # ms to wait for a shard; with none, a request waits for ever
  hash_tag: "{}"                  # keys with the same {tag} share a shard
  servers:                        # host:port:weight name; leave out for a pool of locks alone
    - 127.0.0.1:6380:1 shard-a    # the name decides which keys it holds, so its address may change
    - 127.0.0.1:6381:1 shard-b
  locks:
    masters:                      # independent servers: no replication between them, no eviction
      - 127.0.0.1:7001
      - 127.0.0.1:7002
      - 127.0.0.1:7003
      - 127.0.0.1:7004
      - 127.0.0.1:7005

    # The rest are the defaults.
    prefix: "lock:"               # "" shares locks with client-side Redlock libraries
    max_ttl: 60000                # the longest lease, and how long a restarted master sits out
    timeout: 250                  # ms to wait for a master's answer
    clock_drift_factor: 0.01
    retry_count: 3                # after a split vote; not when the lock is plainly held
    retry_delay: 5                # the longest random pause before a retry, in ms
    restart_guard: auto           # auto | strict | off
    rejoin: true                  # a restarted master copies the live leases, and need not wait
    durable: false                # trust masters that run with appendfsync always
    layout: 2                     # 1 keeps the way back to the first release open
    allow_eviction: false
    max_waiters: 10000            # LOCK ... WAIT requests that may queue at once
