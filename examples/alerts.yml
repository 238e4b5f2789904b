# Prometheus alert rules for R-LTBE. They work with fleet totals and with series labelled by isolate.
# Hosts that share a ledger each report the whole fleet's totals, so each query takes their `max` before it sums.
groups:
  - name: rltbe
    rules:
      - alert: RateLimitCheckFailed
        expr: max by (job, check) (rltbe_check_state) == 2
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The check {{ $labels.check }} has failed. GET /.rltbe/checks says what to do."
      - alert: RateLimitCheckWarning
        expr: max by (job, check) (rltbe_check_state) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The check {{ $labels.check }} has warned for 10 minutes. GET /.rltbe/checks says what to do."
      - alert: RateLimitDown
        expr: up == 0 and on (job, instance) max by (job, instance) (present_over_time(rltbe_check_state[1d]))
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The limiter at {{ $labels.instance }} gives no metrics. It is down, or its fallback stands in."
      - alert: RateLimitRefusingMany
        expr: |
          sum by (job, rule) (max by (job, rule, isolate) (rate(rltbe_denied_total[5m])))
            / sum by (job, rule) (max by (job, rule, isolate) (rate(rltbe_denied_total[5m]) + rate(rltbe_allowed_total[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} has refused over 5% of its requests for 10 minutes."
      - alert: RateLimitLedgerFailing
        expr: |
          sum by (job) (max by (job, isolate) (rate(rltbe_ledger_errors_total[5m]))) > 0.05
            or max by (job) (rltbe_check_state{check="ledger"}) == 2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Ledger calls are failing, so synced and exact rules follow on_ledger_error.
      - alert: RateLimitRuleSkipped
        expr: sum by (job, rule) (max by (job, rule, isolate) (rate(rltbe_rule_errors_total[5m]))) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} fails at run time and is being skipped."
      - alert: RateLimitTableFull
        expr: sum by (job) (max by (job, isolate) (rate(rltbe_evictions_total[5m]))) > 1
        for: 10m
        labels: { severity: info }
        annotations:
          summary: Keys are dropped before they refill. Look for a flood of new keys, or raise max_keys.
      - alert: RateLimitHintsAbsent
        expr: avg by (job) (rltbe_hints_age_seconds) > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The cache gives no hints. Without a ledger, a client can get an estimated limit on each isolate.
      - alert: RateLimitRulesInvalid
        expr: max by (job) (rltbe_rules_invalid) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The deployed or live rules have been refused, and the log says why.
      - alert: RateLimitLookupsFailing
        expr: sum by (job) (max by (job, isolate) (rate(rltbe_lookup_errors_total[5m]))) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Customers cannot be looked up. Known ones keep their plan for an hour, and others count as absent.
      - alert: RateLimitSecretChanged
        expr: max by (job) (rltbe_secret_changed_timestamp_seconds) > 0
        labels: { severity: critical }
        annotations:
          summary: RLTBE_SECRET has changed, so requests under a quota get a 503. Put the earlier secret back, or POST usage/restart.
      - alert: RateLimitRulesUndone
        expr: sum by (job) (max by (job, isolate) (increase(rltbe_rules_undone_total[15m]))) > 0
        labels: { severity: warning }
        annotations:
          summary: A change to the rules refused too much, and its guard has undone it.

  # A surge is three times the hour before. It must also be twice the same time yesterday, so that a
  # steep morning or a nightly job is none. The floors keep a quiet API quiet.
  - name: rltbe-anomalies
    rules:
      - record: job:rltbe_requests:rate5m
        expr: sum by (job) (max by (job, outcome, isolate) (rate(rltbe_requests_total[5m])))
      - record: job_rule:rltbe_new_clients:rate5m
        expr: sum by (job, rule) (max by (job, rule, isolate) (rate(rltbe_new_clients_total[5m])))
      - alert: RateLimitRequestSurge
        expr: |
          job:rltbe_requests:rate5m > 1
            and job:rltbe_requests:rate5m > 3 * avg_over_time(job:rltbe_requests:rate5m[1h] offset 15m)
            unless job:rltbe_requests:rate5m < 2 * max_over_time(job:rltbe_requests:rate5m[30m] offset 23h45m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Requests are far above their recent norm.
      - alert: RateLimitNewClientSurge
        expr: |
          job_rule:rltbe_new_clients:rate5m > 0.2
            and job_rule:rltbe_new_clients:rate5m > 3 * avg_over_time(job_rule:rltbe_new_clients:rate5m[1h] offset 15m)
            unless job_rule:rltbe_new_clients:rate5m < 2 * max_over_time(job_rule:rltbe_new_clients:rate5m[30m] offset 23h45m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} sees far more new clients than usual. Look for a flood from many addresses."
