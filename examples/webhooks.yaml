# yaml-language-server: $schema=../docs/rules.schema.json
# Senders deliver in bursts and retry badly, so each tenant's bursts are smoothed, not refused.
# Deliveries that the origin fails are not held against the sender.
rules:
  - { name: per-ip, label: ip, rate: 500/s }
  - name: deliveries
    match: { method: POST, path: "/hooks/:tenant" }
    key: param:tenant
    label: param:tenant
    rate: 10/s
    burst: 5
    delay: { max: 1s }
    count: { not_status: 5xx }
