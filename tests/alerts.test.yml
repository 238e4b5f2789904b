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
            exp_annotations: { summary: "The cache gives no hints, so a client can get an estimated limit on each isolate." }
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
