# rltbe test examples/one-time-codes.yaml examples/cases/one-time-codes.yaml
- name: seven spellings of a number are one
  steps:
    - request: POST /otp/sms
      ip: 10.0.0.0/24
      body: { number: "${each}" }
      each: ["+447700900123", "+44 7700 900123", "07700 900123", "0044 7700-900-123", "(07700) 900.123", "+44 (0)7700 900123", "tel:7700900123"]
      allowed: 3
      by: sms-number

- name: forty neighbouring numbers get one block's limit, and other numbers are untouched
  steps:
    - { request: POST /otp/sms, ip: 10.0.0.0/24, body: { number: "+447700900${nnn}" }, times: 40, allowed: 10, by: sms-block }
    - { request: POST /otp/sms, body: { number: "+447700901001" }, expect: allowed }

- name: a tag does not make another mailbox
  steps:
    - { request: POST /otp/email, ip: 10.0.0.0/24, body: { email: "Ada+${n}@example.com" }, times: 9, allowed: 3, by: email-mailbox }

- name: a code cannot be guessed from many addresses
  steps:
    - { request: POST /otp/verify/sms, ip: 10.0.0.0/16, body: { number: "+447700900123", code: "000${nnn}" }, times: 999, allowed: 5 }
