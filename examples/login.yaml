# yaml-language-server: $schema=../docs/rules.schema.json
# Only failed logins count: five for an account from anywhere, twenty from an address for any
# accounts. An address that goes on guessing is banned for a quarter of an hour, then longer.
path_suffixes: [json]
rules:
  - name: login-account
    match: &login { method: POST, path: /login }
    key: body:email
    missing: reject
    rate: 5/15min
    count: &failed { status: [401, 403] }
    mode: exact
    on_ledger_error: refuse
  - name: login-address
    match: *login
    rate: 20/15min
    count: *failed
    backoff: { base: 15min, max: 1day }
    mode: exact
    on_ledger_error: refuse
