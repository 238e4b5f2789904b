# rltbe test examples/login-pages.yaml examples/cases/login-pages.yaml
- name: the sixth wrong password is refused
  steps:
    - &guess
      request: POST /accounts/login/
      headers: { content-type: application/x-www-form-urlencoded }
      body: username=ada&password=guess
      origin: 200
      times: 5
      expect: allowed
    - { <<: *guess, times: 1, expect: refused, by: login-account }

- name: guesses are held where every answer is a redirect
  steps:
    - { <<: *guess, origin: 302, times: 20 }
    - { <<: *guess, times: 1, expect: refused, by: login-account-ceiling }
