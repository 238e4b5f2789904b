# yaml-language-server: $schema=../docs/rules.schema.json
# 1 MB a second for each address after the first 20 MB, and two downloads at a time. A file larger
# than the budget is still sent whole, and leaves a debt to wait off.
rules:
  - name: volume
    label: ip
    match: &files { path: /files/** }
    rate: 1000000/s
    burst: 20000000
    cost: { reserve: 100000, settle: bytes }
  - { name: parallel, label: ip, match: *files, concurrency: 2 }
