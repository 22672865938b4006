# docs/operations.md says what to do about each. The first two assume a job named redlock-proxy.
groups:
  - name: redlock-proxy
    rules:
      - alert: RedlockProxyDown
        expr: up{job="redlock-proxy"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: RedlockNoProxies
        expr: absent(up{job="redlock-proxy"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no proxy to scrape, so no other alert can fire."

      - alert: RedlockNoQuorum
        expr: redlock_lock_quorum == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} cannot grant locks."

      - alert: RedlockLocksFailing
        expr: |
          sum without (outcome) (rate(redlock_locks_total{outcome="no_quorum"}[5m]))
            / sum without (outcome) (rate(redlock_locks_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of LOCKs in pool {{ $labels.pool }} end in NOQUORUM."

      - alert: RedlockQuorumAtRisk
        expr: count without (master) (redlock_master_voting == 0) >= 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} masters of pool {{ $labels.pool }} have no vote."

      - alert: RedlockMasterNotVoting
        expr: redlock_master_voting == 0
        # Longer than the default max_ttl, for which a master that cannot rejoin sits out.
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Master {{ $labels.master }} of pool {{ $labels.pool }} has no vote."

      - alert: RedlockMasterSlow
        # The masters' timeout is 0.25 s by default.
        expr: histogram_quantile(0.99, rate(redlock_master_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Master {{ $labels.master }} of pool {{ $labels.pool }} is slow."

      - alert: RedlockWaitersPilingUp
        # A few may wait for ever, as a leader's standbys do.
        expr: sum by (job, pool) (redlock_lock_waiters) >= 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} LOCKs are waiting in pool {{ $labels.pool }}."

      - alert: RedlockEventsDropped
        expr: increase(redlock_lock_events_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The history of pool {{ $labels.pool }} is losing events."

      - alert: RedlockRenewalsLost
        expr: increase(redlock_lock_renewals_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Holders in pool {{ $labels.pool }} lost KEEPALIVE locks."

      - alert: RedlockStaleWrites
        expr: increase(redlock_stale_refusals_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A holder in pool {{ $labels.pool }} outlived its lock, and was fenced off."

      - alert: RedlockShardDown
        expr: redlock_shard_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} is down."

      - alert: RedlockShardSlow
        # The default slowlog_threshold.
        expr: histogram_quantile(0.99, rate(redlock_shard_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of pool {{ $labels.pool }} is slow."

      - alert: RedlockLoginsFailing
        # A mistyped password or two is no news.
        expr: increase(redlock_login_failures_total[5m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Logins to pool {{ $labels.pool }} keep failing."

      - alert: RedlockForwardErrors
        expr: rate(redlock_forward_errors_total[5m]) / rate(redlock_requests_total[5m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of commands in pool {{ $labels.pool }} fail at a shard."

      - alert: RedlockClientsRefused
        expr: increase(redlock_clients_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} is turning clients away."

      - alert: RedlockReloadFailed
        expr: redlock_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its settings file, and would not start with it."
