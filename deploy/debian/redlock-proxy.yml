# Check this file with `redlock-proxy check -c FILE`, and apply it with `systemctl reload redlock-proxy`.
# /usr/share/doc/redlock-proxy/docs/settings.md has every key.
main:
  listen: 127.0.0.1:22121
  redis: true
  timeout: 1000
  servers:
    - 127.0.0.1:6379:1 shard-a

  # As it stands, locks live on that one server, and its crash can give a lock two holders.
  # Where that would do harm, name five independent masters before the first start:
  # locks:
  #   masters:
  #     - master-1.example.com:6379 master-1
  #     - master-2.example.com:6379 master-2
  #     - master-3.example.com:6379 master-3
  #     - master-4.example.com:6379 master-4
  #     - master-5.example.com:6379 master-5
