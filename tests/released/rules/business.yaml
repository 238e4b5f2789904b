# The rules under which business.js fills the stores.
jwt: { secret: JWT_SECRET }
rules:
  - { name: per-ip, label: ip, rate: 100/s }
  - { name: login, match: { path: /login }, rate: 5/30day, mode: exact }
  - { name: monthly, match: { path: /v1/** }, key: claim:sub, label: claim:sub, quota: 10/month, requests: true }
