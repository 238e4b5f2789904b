# yaml-language-server: $schema=../docs/rules.schema.json
# Plans from a verified token, so that nobody can claim a better one. Assistive technology makes
# more requests to show the same page, so tokens issued to it get more than the free plan's limit.
jwt: { secret: JWT_SECRET, audience: api }
rules:
  - { name: per-ip, label: ip, rate: 200/s, backoff: { max: 10s } }
  - name: plan
    key: claim:sub
    label: claim:sub
    rate: 60/min
    burst: 10
    mode: synced
    tiers:
      - { name: paid, match: { claim: { plan: [pro, enterprise] } }, rate: 50/s, burst: 100 }
      - { name: assistive, match: { claim: { client: assistive } }, rate: 300/min, burst: 50 }
