# A file that twemproxy and redlock-proxy both run, with every key on the same shard.
# Lock commands work here too, but each lock lives on one shard: if that shard crashes or fails
# over, the lock can have two holders. locks.yml shows the safe way.
cache:
  listen: 127.0.0.1:22121
  redis: true
  hash: fnv1a_64
  distribution: ketama
  timeout: 400
  auto_eject_hosts: true          # for caches only: a dead shard's keys move to the others
  server_failure_limit: 3
  server_retry_timeout: 2000
  servers:
    - 127.0.0.1:6380:1 cache-1
    - 127.0.0.1:6381:1 cache-2
    - 127.0.0.1:6382:2 cache-3

sessions:
  listen: /tmp/sessions.sock 0660
  redis: true
  hash: murmur
  distribution: modula
  hash_tag: "{}"
  preconnect: true
  servers:
    - 127.0.0.1:6390:1
    - 127.0.0.1:6391:1
