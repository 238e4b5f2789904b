# yaml-language-server: $schema=../docs/rules.schema.json
# A login that takes JSON, and answers 2xx to the right password. For a form on a page, see login-pages.yaml.
# An account may fail five times, from anywhere. A device that has logged in before has five tries of its own, so a
# stranger's guesses do not lock its owner out. An address may fail twenty times, for any accounts, and if it goes
# on guessing it is banned for a quarter of an hour, then longer.
rules:
  - name: login-account
    match: &login { method: POST, path: /login }
    key: body:email
    label: body:email
    missing: reject
    rate: 5/15min
    count: { reset: 2xx, not_status: 5xx }
    pass: login
    mode: exact
  - name: login-address
    match: *login
    label: ip
    rate: 20/15min
    count: { not_status: [2xx, 5xx] }
    backoff: { base: 15min, max: 1day }
    mode: exact

  # No status refunds these, so guesses are held even if your origin answers a wrong password with a 200.
  - { name: login-account-ceiling, match: *login, key: "body:email", missing: reject, rate: 20/h, pass: login, mode: exact }
  - { name: login-address-ceiling, match: *login, label: ip, rate: 100/h, mode: exact }
  # Such an origin would give a guesser passes too, so this one takes none. The ceiling above keeps strangers from using it up.
  - { name: login-all-devices, match: *login, key: "body:email", missing: reject, rate: 100/h, mode: exact }
