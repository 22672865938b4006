# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: masters that restart in turn, busy locks, standbys and a burst of waiters alert nobody
    interval: 1m
    input_series:
      - {series: 'up{job="redlock-proxy"}', values: 1x20}
      - {series: 'redlock_lock_quorum{pool="main"}', values: 1x20}
      - {series: 'redlock_master_voting{pool="main",master="a"}', values: 1 0 0 1x17}
      - {series: 'redlock_master_voting{pool="main",master="b"}', values: 1 1 1 0 0 1x15}
      - {series: 'redlock_lock_waiters{pool="main"}', values: 4x5 500 500 4x12}
      - {series: 'redlock_locks_total{pool="main",outcome="busy"}', values: 0+1000x20}
      - {series: 'redlock_locks_total{pool="main",outcome="no_quorum"}', values: 0+1x20}
      - {series: 'redlock_stale_refusals_total{pool="main"}', values: 7x20}
      - {series: 'redlock_lock_events_dropped_total{pool="main"}', values: 0x5 40x15}
      - {series: 'redlock_login_failures_total{pool="main"}', values: 0x5 3x15}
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
      - {series: 'redlock_login_failures_total{pool="main"}', values: 0+5x20}
      - {series: 'redlock_shard_latency_seconds_bucket{shard="b",le="0.1"}', values: 0+90x20}
      - {series: 'redlock_shard_latency_seconds_bucket{shard="b",le="0.25"}', values: 0+100x20}
      - {series: 'redlock_shard_latency_seconds_bucket{shard="b",le="+Inf"}', values: 0+100x20}
      - {series: 'redlock_lock_events_dropped_total{pool="main"}', values: 0+5x20}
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
          - {labels: '{alertname="RedlockEventsDropped"}', value: 1}
          - {labels: '{alertname="RedlockShardSlow"}', value: 1}
          - {labels: '{alertname="RedlockLoginsFailing"}', value: 1}
          - {labels: '{alertname="RedlockForwardErrors"}', value: 1}
          - {labels: '{alertname="RedlockClientsRefused"}', value: 1}
          - {labels: '{alertname="RedlockReloadFailed"}', value: 1}

  - name: every target vanishes
    interval: 1m
    input_series:
      - {series: 'up{job="redlock-proxy"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="RedlockNoProxies",severity="critical"}', value: 1}

  - name: 500 waiters are stuck, over two proxies
    interval: 1m
    input_series:
      - {series: 'up{job="redlock-proxy"}', values: 1x20}
      - {series: 'redlock_lock_waiters{pool="main",instance="p"}', values: 450x20}
      - {series: 'redlock_lock_waiters{pool="main",instance="q"}', values: 50x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: RedlockWaitersPilingUp
        exp_alerts:
          - exp_labels: {pool: main, severity: warning}
            exp_annotations: {summary: 500 LOCKs are waiting in pool main.}

  - name: two masters of one pool are critical, and one in each of two pools is not
    interval: 1m
    input_series:
      - {series: 'redlock_master_voting{pool="main",master="a"}', values: 0x20}
      - {series: 'redlock_master_voting{pool="main",master="b"}', values: 0x20}
      - {series: 'redlock_master_voting{pool="main",master="c"}', values: 1x20}
      - {series: 'redlock_master_voting{pool="east",master="a"}', values: 0x20}
      - {series: 'redlock_master_voting{pool="west",master="a"}', values: 0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: RedlockQuorumAtRisk
        exp_alerts:
          - exp_labels: {pool: main, severity: critical}
            exp_annotations: {summary: 2 masters of pool main have no vote.}
