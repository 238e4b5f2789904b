# rltbe test examples/login.yaml examples/cases/login.yaml
- name: the sixth wrong password is refused, from any address and in any spelling
  steps:
    - { request: POST /login, ip: 192.0.2.1, body: { email: a@example.com }, origin: 401, times: 5, expect: allowed }
    - { request: POST /login.json, ip: 192.0.2.2, body: { email: A@example.com }, expect: refused, by: login-account, retry_after: 3min }
    - { wait: 15min }
    - { request: POST /login, body: { email: a@example.com }, origin: 401, expect: allowed, remaining: 4 }

- name: a good login clears the account's failures
  steps:
    - &wrong { request: POST /login, body: { email: a@example.com }, origin: 401, times: 4, remaining: { login-account: 1 } }
    - { request: POST /login, body: { email: a@example.com }, origin: 200, expect: 200 }
    - *wrong

- name: a thousand addresses get the rule's guesses in an hour, and the owner logs in throughout
  steps:
    - &owner { request: POST /login, device: laptop, body: { email: a@example.com }, origin: 200, expect: allowed }
    - &attack { request: POST /login, ip: 10.0.0.0/16, body: { email: a@example.com }, origin: 401, times: 500, every: 3.6s, allowed: 14 }
    - *owner
    - { <<: *attack, ip: 10.1.0.0/16, allowed: 10 }
    - *owner
    - { <<: *owner, device: new-phone, expect: refused, by: login-account }

- name: a pass is for one account, has only its own tries, and ends
  steps:
    - *owner
    - &guesses { request: POST /login, ip: 10.0.0.0/16, body: { email: b@example.com }, origin: 401, times: 9, allowed: 5, by: login-account }
    - { <<: *guesses, device: laptop, allowed: 0 }
    - { <<: *guesses, body: { email: a@example.com }, device: laptop }
    - { <<: *guesses, body: { email: a@example.com }, wait: 90days }
    - { <<: *owner, expect: refused, by: login-account }

- name: a login without an account is turned away
  steps:
    - { request: POST /login, body: { password: x }, expect: 400, by: login-account }

- name: guesses are held where every answer is a 200
  steps:
    - { request: POST /login, body: { email: a@example.com }, origin: 200, times: 20, expect: allowed }
    - { request: POST /login, body: { email: a@example.com }, expect: refused, by: login-account-ceiling }

- name: and so are those of a guesser who keeps each pass that such an origin gives
  steps:
    - &keeps { request: POST /login, ip: 10.0.0.0/16, device: "guesser-${n}", body: { email: a@example.com }, times: 20, allowed: 20 }
    - { <<: *keeps, then: [POST /login, POST /login, POST /login] }
    - { <<: *keeps, allowed: 0, by: login-all-devices }
