# yaml-language-server: $schema=../docs/rules.schema.json
# Tokens a minute for each API key. A call reserves 1,000 and then pays what the response, or the
# last event of its stream, says it used. The origin must be told to send usage in streams.
fleet: { hints: true }
rules:
  - { name: per-ip, rate: 50/s }
  - name: tokens
    match: &chat { path: /v1/chat/completions }
    key: header:authorization
    missing: reject
    rate: 10000/min
    cost: { reserve: 1000, settle: "json:usage.total_tokens" }
    mode: synced
  - { name: streams, match: *chat, key: header:authorization, concurrency: 4 }
  - name: model-capacity
    match: *chat
    key: []
    rate: 200/s
    adaptive: { min: 0.2, latency: 20s }
    status: 503
