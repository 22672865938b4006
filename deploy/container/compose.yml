# Five masters, two shards and the proxy:
#   docker compose -f deploy/container/compose.yml up --build
#   redis-cli -p 22121 LOCK orders 60000
# One host is one point of failure, so this is for development and for tests.

x-redis: &redis
  image: redis:8-alpine
  restart: unless-stopped
  networks: [servers]

x-master: &master
  <<: *redis
  # Masters need no persistence: the proxy keeps a restarted one from voting for max_ttl.
  command: [redis-server, --save, "", --maxmemory-policy, noeviction]

x-shard: &shard
  <<: *redis
  command: [redis-server, --appendonly, "yes"]

services:
  proxy:
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    image: redlock-proxy
    restart: unless-stopped
    depends_on: [master-1, master-2, master-3, master-4, master-5, shard-a, shard-b]
    networks: [clients, servers]
    ports:
      - 127.0.0.1:22121:22121
      - 127.0.0.1:9121:9121
    volumes:
      - ./redlock-proxy.yml:/etc/redlock-proxy/redlock-proxy.yml:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than --drain-timeout.
    stop_grace_period: 15s

  master-1: *master
  master-2: *master
  master-3: *master
  master-4: *master
  master-5: *master

  shard-a:
    <<: *shard
    volumes: ["shard-a:/data"]
  shard-b:
    <<: *shard
    volumes: ["shard-b:/data"]

networks:
  clients:
  servers:
    internal: true

volumes:
  shard-a:
  shard-b:
