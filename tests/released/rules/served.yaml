# The rules under which scenarios.js talks to the Worker.
fleet: { isolates: 1 }
cors: { origins: https://app.example.com }
trusted_proxies: 10.0.0.0/8
exempt: { path: /health }
jwt: { secret: JWT_SECRET }
rules:
  - { name: per-ip, rate: 10/min, burst: 40 }
  - name: api
    match: { path: /v1/** }
    key: header:x-api-key
    rate: 1/min
    burst: 2
    tiers: [{ name: pro, match: { claim: { plan: pro } }, rate: 1/s, burst: 9 }]
  - { name: login, match: { path: /login }, key: body:email, missing: reject, rate: 2/day, mode: exact }
  - { name: report, match: { path: /report }, key: [], rate: 3/day, mode: synced, cost: { header: x-cost } }
  - { name: search, match: { path: /search }, rate: 1/h, action: degrade }
  - { name: trial, match: { path: /search }, rate: 1/h, action: shadow }
  - { name: usage, match: { path: /chat }, rate: 100/day, cost: { reserve: 30, settle: "header:x-used" } }
  - { name: jobs, match: { path: /jobs }, key: user, rate: 2/h, backoff: { max: 1day }, status: 503 }
