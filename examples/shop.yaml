# yaml-language-server: $schema=../docs/rules.schema.json
# A web shop. Add the rules of login-pages.yaml for its login.
# Make a Turnstile widget for your host, put its site key here, and its secret key in the secret TURNSTILE_SECRET.
turnstile: { site_key: "0x4AAAAAAAyourSiteKey", secret: TURNSTILE_SECRET }
rules:
  # Past a page a second, a browser is asked to show that a person is using it. It then has a limit of its own.
  - name: pages
    match:
      path: /products/**
      # Cloudflare has verified these crawlers. The second field needs Bot Management.
      not: [{ cf: { verifiedBotCategory: Search Engine Crawler } }, { cf: { botManagement.verifiedBot: true } }]
    rate: 60/min
    pass: challenge

  # Five shoppers a second are let in to a sale. Each then has a quarter of an hour to finish, whatever the crowd does.
  - name: sale
    match: &checkout { path: /checkout/** }
    key: []
    rate: 5/s
    pass: { by: admission, for: 15min, rate: 30/min }
    mode: exact
    on_ledger_error: estimate
  # One address cannot take all the places.
  - { name: checkout-address, match: *checkout, rate: 60/min }
