# yaml-language-server: $schema=../docs/rules.schema.json
# A login form on a page, as Django has it: a wrong password shows the form again, with a 200, and the right
# one redirects. Put your own path and field here, spelled exactly as your form sends them.
rules:
  - name: login-account
    match: &login { method: POST, path: /accounts/login/ }
    key: body:username
    label: body:username
    missing: reject
    rate: 5/15min
    count: { reset: 302, not_status: 5xx }
    mode: exact
  - name: login-address
    match: *login
    label: ip
    rate: 20/15min
    count: { not_status: [302, 5xx] }
    backoff: { base: 15min, max: 1day }
    mode: exact

  # No status refunds these. Passport redirects whether the password is right or wrong, so there they do all the work.
  - { name: login-account-ceiling, match: *login, key: "body:username", missing: reject, rate: 20/h, mode: exact }
  - { name: login-address-ceiling, match: *login, label: ip, rate: 100/h, mode: exact }
