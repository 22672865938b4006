# Shards that follow their masters through Sentinel failovers.
main:
  listen: 127.0.0.1:22121
  timeout: 1000
  sentinels:
    - 127.0.0.1:26379
    - 127.0.0.1:26380
    - 127.0.0.1:26381
  servers:                        # the names that the Sentinels know the masters by
    - shard-a
    - shard-b
  locks:
    masters:                      # never under Sentinel: a failover can lose a lock
      - 127.0.0.1:7001
      - 127.0.0.1:7002
      - 127.0.0.1:7003
