# TLS and separate credentials on every hop, with no secret in this file.
# Relative paths start from this file's folder. SIGHUP reads the files again.
main:
  listen: 0.0.0.0:22121
  timeout: 1000
  client_auth:
    user: app
    password_env: CLIENT_PASSWORD
  client_tls:
    cert_file: tls/proxy.crt
    key_file: tls/proxy.key
    client_ca_file: tls/ca.crt    # leave out unless clients have certificates

  servers:
    - shard-a.example.com:6379:1 shard-a
    - shard-b.example.com:6379:1 shard-b
  server_auth:
    user: proxy
    password_file: secrets/shards
  server_tls:
    ca_file: tls/ca.crt           # `server_tls: {}` trusts the system's roots instead

  locks:
    masters:
      - lock-1.example.com:6379
      - lock-2.example.com:6379
      - lock-3.example.com:6379
      - lock-4.example.com:6379
      - lock-5.example.com:6379
    auth:
      user: locks
      password_file: secrets/masters
    tls:
      ca_file: tls/ca.crt
      cert_file: tls/proxy.crt    # for masters that ask for a client certificate
      key_file: tls/proxy.key
