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

- name: a login without an account is turned away
  steps:
    - { request: POST /login, body: { password: x }, expect: 400, by: login-account }

- name: guesses are held where every answer is a 200
  steps:
    - { request: POST /login, body: { email: a@example.com }, origin: 200, times: 20, expect: allowed }
    - { request: POST /login, body: { email: a@example.com }, expect: refused, by: login-account-ceiling }
