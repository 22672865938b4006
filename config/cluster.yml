# Data in a Redis Cluster, for clients that know nothing of clusters; locks on two groups of masters.
main:
  listen: 127.0.0.1:22121
  timeout: 1000
  cluster:                        # a few nodes to start from; the proxy finds the rest
    - 127.0.0.1:30001
    - 127.0.0.1:30002
    - 127.0.0.1:30003
  locks:
    groups:                       # each lock lives in one group, by a hash of both names
      east:
        - 127.0.0.1:7001
        - 127.0.0.1:7002
        - 127.0.0.1:7003
      west:
        - 127.0.0.1:7011
        - 127.0.0.1:7012
        - 127.0.0.1:7013
