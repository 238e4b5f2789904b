# rltbe test examples/shop.yaml examples/cases/shop.yaml
- name: in a crowd of ten times the sale's rate, shoppers come in at that rate, and all who do finish
  steps:
    - { request: GET /checkout/cart, ip: 10.0.0.0/16, times: 3000, every: 20ms, allowed: 304, then: [POST /checkout/address, POST /checkout/pay] }

- name: a scraper is held, a person at its address goes on, and a verified crawler is untouched
  steps:
    - &scraper { request: "GET /products/${n}", times: 100, turnstile: failed, allowed: 60, by: pages }
    - { request: GET /products/7, device: person, turnstile: passed, expect: allowed, remaining: 59 }
    - { <<: *scraper, allowed: 0 }
    - { <<: *scraper, cf: { verifiedBotCategory: Search Engine Crawler }, allowed: 100 }

- name: there is no pass while Turnstile is down, or vouches for another host
  steps:
    - *scraper
    - { request: GET /products/7, turnstile: down, expect: 429, by: pages }
    - { request: GET /products/7, turnstile: other_host, expect: 429, by: pages }
