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
    # Passport redirects after a wrong password too. There, write { status: 302, header: { location: /dashboard } }.
    count: { reset: &success 302, not_status: 5xx }
    # A device that has logged in before has five tries of its own, so a stranger's guesses do not lock it out.
    pass: login
    mode: exact
  - name: login-address
    match: *login
    label: ip
    rate: 20/15min
    count: { not_status: [*success, 5xx] }
    backoff: { base: 15min, max: 1day }
    mode: exact

  # No status refunds these, so guesses are held even if a wrong password looks like a right one.
  - { name: login-account-ceiling, match: *login, key: "body:username", missing: reject, rate: 20/h, pass: login, mode: exact }
  - { name: login-address-ceiling, match: *login, label: ip, rate: 100/h, mode: exact }
  # A guesser would then get passes too, so this one takes none. The ceiling above keeps strangers from using it up.
  - { name: login-all-devices, match: *login, key: "body:username", missing: reject, rate: 100/h, mode: exact }
