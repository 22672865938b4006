# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a master that sits out after a restart, and busy locks, alert nobody
    interval: 1m
    input_series:
      - {series: 'up{job="redlock-proxy"}', values: 1x20}
      - {series: 'redlock_lock_quorum{pool="main"}', values: 1x20}
      - {series: 'redlock_master_voting{pool="main",master="a"}', values: 1 0 0 1x17}
      - {series: 'redlock_locks_total{pool="main",outcome="busy"}', values: 0+1000x20}
      - {series: 'redlock_locks_total{pool="main",outcome="no_quorum"}', values: 0+1x20}
      - {series: 'redlock_stale_refusals_total{pool="main"}', values: 7x20}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: each fault fires its alert
    interval: 1m
    input_series:
      - {series: 'up{job="redlock-proxy"}', values: 0x20}
      - {series: 'redlock_lock_quorum{pool="main"}', values: 0x20}
      - {series: 'redlock_locks_total{pool="main",outcome="granted"}', values: 0+90x20}
      - {series: 'redlock_locks_total{pool="main",outcome="no_quorum"}', values: 0+10x20}
      - {series: 'redlock_master_voting{pool="main",master="a"}', values: 0x20}
      - {series: 'redlock_master_latency_seconds_bucket{master="b",le="0.1"}', values: 0+90x20}
      - {series: 'redlock_master_latency_seconds_bucket{master="b",le="0.25"}', values: 0+100x20}
      - {series: 'redlock_master_latency_seconds_bucket{master="b",le="+Inf"}', values: 0+100x20}
      - {series: 'redlock_lock_renewals_lost_total{pool="main"}', values: 0x15 1x5}
      - {series: 'redlock_stale_refusals_total{pool="main"}', values: 0x15 1x5}
      - {series: 'redlock_shard_up{pool="main",shard="a"}', values: 0x20}
      - {series: 'redlock_requests_total{pool="main"}', values: 0+100x20}
      - {series: 'redlock_forward_errors_total{pool="main"}', values: 0+5x20}
      - {series: 'redlock_clients_refused_total{pool="main"}', values: 0+1x20}
      - {series: redlock_last_reload_failed, values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RedlockProxyDown"}', value: 1}
          - {labels: '{alertname="RedlockNoQuorum"}', value: 1}
          - {labels: '{alertname="RedlockLocksFailing"}', value: 1}
          - {labels: '{alertname="RedlockMasterNotVoting"}', value: 1}
          - {labels: '{alertname="RedlockMasterSlow"}', value: 1}
          - {labels: '{alertname="RedlockRenewalsLost"}', value: 1}
          - {labels: '{alertname="RedlockStaleWrites"}', value: 1}
          - {labels: '{alertname="RedlockShardDown"}', value: 1}
          - {labels: '{alertname="RedlockForwardErrors"}', value: 1}
          - {labels: '{alertname="RedlockClientsRefused"}', value: 1}
          - {labels: '{alertname="RedlockReloadFailed"}', value: 1}
