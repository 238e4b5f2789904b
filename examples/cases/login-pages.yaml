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

- name: the owner's device still logs in
  steps:
    - &owner { <<: *guess, device: laptop, origin: 302, times: 1 }
    - { <<: *guess, ip: 10.0.0.0/24 }
    - { <<: *guess, times: 1, expect: refused }
    - *owner

- name: a multipart form is counted with the others
  steps:
    - *guess
    - request: POST /accounts/login/
      headers: { content-type: multipart/form-data; boundary=b }
      body: "--b\r\nContent-Disposition: form-data; name=\"username\"\r\n\r\nada\r\n--b--\r\n"
      expect: 429
      by: login-account
