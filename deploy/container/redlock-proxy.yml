# The proxy's settings for compose.yml.
main:
  listen: 0.0.0.0:22121
  timeout: 1000
  hash_tag: "{}"
  servers:
    - shard-a:6379:1 shard-a
    - shard-b:6379:1 shard-b
  locks:
    masters:
      - master-1:6379
      - master-2:6379
      - master-3:6379
      - master-4:6379
      - master-5:6379
