# yaml-language-server: $schema=../docs/rules.schema.json
# A GraphQL API with a `login` mutation. Each login is charged, under whatever alias, in a fragment or in a batch.
# GraphQL answers 200 to a wrong password too, so have the login's resolver set the header `X-Login: ok` for a right one.
rules:
  - name: gql-login
    match: &login { path: /graphql, graphql: { field: login } }
    key: graphql:email
    label: graphql:email
    missing: reject
    rate: 5/15min
    count: { reset: &success { header: { x-login: ok } } }
    pass: login
    mode: exact
  - name: gql-login-address
    match: *login
    label: ip
    rate: 100/h
    count: { not_status: *success }
    mode: exact
  # This one takes no pass, so it holds whoever has collected many. Strangers are refused above, and cannot use it up.
  - { name: gql-login-all-devices, match: *login, key: "graphql:email", missing: reject, rate: 100/h, mode: exact }
  # A batch is one request here.
  - { name: gql-requests, match: { path: /graphql }, rate: 20/s, burst: 100 }
