rule_files: [../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'rltbe_allowed_total{job="api",rule="six-percent"}', values: 0+94x30 }
      - { series: 'rltbe_denied_total{job="api",rule="six-percent"}', values: 0+6x30 }
      - { series: 'rltbe_allowed_total{job="api",rule="four-percent"}', values: 0+96x30 }
      - { series: 'rltbe_denied_total{job="api",rule="four-percent"}', values: 0+4x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: RateLimitRefusingMany, exp_alerts: [] }
      - eval_time: 12m
        alertname: RateLimitRefusingMany
        exp_alerts:
          - exp_labels: { job: api, rule: six-percent, severity: warning }
            exp_annotations: { summary: The rule six-percent has refused over 5% of its requests for 10 minutes. }
  - interval: 1m
    input_series:
      - { series: 'rltbe_hints_age_seconds{job="working"}', values: 2x10 }
      - { series: 'rltbe_hints_age_seconds{job="bypassed"}', values: 0+60x10 }
      - { series: 'rltbe_rules_invalid{job="working"}', values: 0x10 }
      - { series: 'rltbe_rules_invalid{job="mistyped"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: RateLimitRulesInvalid
        exp_alerts:
          - exp_labels: { job: mistyped, severity: critical }
            exp_annotations: { summary: "The deployed or live rules have been refused, and the log says why." }
      - eval_time: 8m
        alertname: RateLimitHintsAbsent
        exp_alerts:
          - exp_labels: { job: bypassed, severity: warning }
            exp_annotations: { summary: "The cache gives no hints. Without a ledger, a client can get an estimated limit on each isolate." }
  - interval: 1h
    input_series:
      - { series: 'rltbe_secret_changed_timestamp_seconds{job="steady"}', values: 0x30 }
      - { series: 'rltbe_secret_changed_timestamp_seconds{job="rotated"}', values: 0 3600x24 0x5 }
    alert_rule_test:
      - eval_time: 2h
        alertname: RateLimitSecretChanged
        exp_alerts:
          - exp_labels: { job: rotated, severity: critical }
            exp_annotations:
              summary: RLTBE_SECRET has changed, so requests under a quota get a 503. Put the earlier secret back, or POST usage/restart.
      - { eval_time: 27h, alertname: RateLimitSecretChanged, exp_alerts: [] }
  # Two replicas of one fleet, and two isolates that have no ledger.
  - interval: 1m
    input_series:
      - { series: 'rltbe_requests_total{job="fleet",instance="a",outcome="allowed"}', values: 0+600x10 }
      - { series: 'rltbe_requests_total{job="fleet",instance="b",outcome="allowed"}', values: 0+600x10 }
      - { series: 'rltbe_requests_total{job="fleet",instance="a",outcome="refused"}', values: 0+60x10 }
      - { series: 'rltbe_requests_total{job="fleet",instance="b",outcome="refused"}', values: 0+60x10 }
      - { series: 'rltbe_requests_total{job="apart",isolate="1",outcome="allowed"}', values: 0+600x10 }
      - { series: 'rltbe_requests_total{job="apart",isolate="2",outcome="allowed"}', values: 0+600x10 }
      - { series: 'rltbe_ledger_errors_total{job="fleet",instance="a"}', values: 0+2x15 }
      - { series: 'rltbe_ledger_errors_total{job="fleet",instance="b"}', values: 0+2x15 }
    promql_expr_test:
      - expr: round(job:rltbe_requests:rate5m)
        eval_time: 10m
        exp_samples: [{ labels: '{job="fleet"}', value: 11 }, { labels: '{job="apart"}', value: 20 }]
    alert_rule_test:
      - { eval_time: 15m, alertname: RateLimitLedgerFailing, exp_alerts: [] }
  - interval: 1m
    input_series:
      - { series: 'rltbe_check_state{job="api",instance="a",check="ledger"}', values: 0 2x15 }
      - { series: 'rltbe_check_state{job="api",instance="a",check="key"}', values: 0 1x15 }
      - { series: 'rltbe_check_state{job="api",instance="a",check="address"}', values: 0 1x4 0x10 }
      - { series: 'rltbe_check_state{job="api",instance="b",check="rules"}', values: 0 stale }
      - { series: 'up{job="api",instance="b"}', values: 1 0x15 }
      - { series: 'up{job="database",instance="c"}', values: 1 0x15 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RateLimitCheckFailed
        exp_alerts:
          - exp_labels: { job: api, check: ledger, severity: critical }
            exp_annotations: { summary: The check ledger has failed. GET /.rltbe/checks says what to do. }
      - eval_time: 7m
        alertname: RateLimitLedgerFailing
        exp_alerts:
          - exp_labels: { job: api, severity: warning }
            exp_annotations: { summary: "Ledger calls are failing, so synced and exact rules follow on_ledger_error." }
      - eval_time: 12m
        alertname: RateLimitCheckWarning
        exp_alerts:
          - exp_labels: { job: api, check: key, severity: warning }
            exp_annotations: { summary: The check key has warned for 10 minutes. GET /.rltbe/checks says what to do. }
      - eval_time: 3m
        alertname: RateLimitDown
        exp_alerts:
          - exp_labels: { job: api, instance: b, severity: critical }
            exp_annotations: { summary: "The limiter at b gives no metrics. It is down, or its fallback stands in." }
