# rltbe test examples/graphql.yaml examples/cases/graphql.yaml
- name: each login pays once, however it is asked for
  steps:
    - request: POST /graphql
      body: { query: "${each}", operationName: Other, variables: { who: ada@example.com } }
      each:
        - 'mutation Other { a: login(email: "ada@example.com") b: login(email: "ADA@example.com") }'
        - 'mutation Other($who: String!) { ...F } fragment F on Mutation { login(email: $who) }'
        - 'mutation Unused { login(email: "ada@example.com") } mutation Other { login(email: "ada@example.com") }'
      expect: allowed
      remaining: { gql-login: 1, gql-login-address: 96 }

- name: in a batch, only the logins pay, and each for its own account
  steps:
    - request: POST /graphql
      body:
        - { query: "{ products { name } }" }
        - { query: 'mutation { login(email: "ada@example.com") }' }
        - { query: 'mutation { login(email: "bob@example.com") }' }
      times: 5
      expect: allowed
      remaining: { gql-login: 0, gql-login-address: 90 }
    - { request: POST /graphql, body: { query: 'mutation { login(email: "bob@example.com") }' }, expect: 429, by: gql-login }
    - { request: POST /graphql, body: [{ query: "{ products { name } }" }, { query: "{ cart { total } }" }], expect: allowed }

- name: the owner's device logs in while a stranger guesses
  steps:
    - &owner
      request: POST /graphql
      device: laptop
      body: &login { query: 'mutation { login(email: "ada@example.com") }' }
      origin: { headers: { x-login: ok } }
      expect: allowed
    - { request: POST /graphql, ip: 10.0.0.0/24, body: *login, times: 100, allowed: 5 }
    - *owner

- name: fragments in a cycle are turned away
  steps:
    - { request: POST /graphql, body: { query: "{ ...A } fragment A on Query { ...B } fragment B on Query { ...A }" }, expect: 400 }
