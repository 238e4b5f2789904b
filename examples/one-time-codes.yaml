# yaml-language-server: $schema=../docs/rules.schema.json
# Codes by text message and by email. Each message costs you money, and a code of six digits is quickly guessed.
rules:
  # However it is spelled, a number gets three messages an hour.
  - { name: sms-number, match: &sms { method: POST, path: /otp/sms }, key: "phone:number", missing: reject, rate: 3/h, mode: exact }
  # Fraud that earns from each message walks through neighbouring numbers, from many addresses.
  - { name: sms-block, match: *sms, key: "phone_block:number", label: "phone_block:number", missing: reject, rate: 10/h, mode: exact }
  # ada+1@example.com and ada+2@example.com are one mailbox.
  - { name: email-mailbox, match: { method: POST, path: /otp/email }, key: "email:email", missing: reject, rate: 3/h, mode: exact }
  - { name: code-guesses, match: { method: POST, path: /otp/verify/sms }, key: "phone:number", missing: reject, rate: 5/h, mode: exact }
  - { name: email-code-guesses, match: { method: POST, path: /otp/verify/email }, key: "email:email", missing: reject, rate: 5/h, mode: exact }
  - { name: otp-address, match: { method: POST, path: /otp/** }, label: ip, rate: 30/h, mode: exact }
