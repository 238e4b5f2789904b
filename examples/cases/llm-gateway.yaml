# rltbe test examples/llm-gateway.yaml examples/cases/llm-gateway.yaml
- name: a call is charged what the provider counted
  steps:
    - request: POST /v1/chat/completions
      customer: &acme { id: acme, plan: free }
      body: { model: large, max_tokens: 500, messages: [{ role: user, content: Hello }] }
      origin: { body: { usage: { prompt_tokens: 8, completion_tokens: 92 } } }
      remaining: { openai-tokens: 19900, monthly: 1999900 }

- name: each model has tokens of its own
  steps:
    - &large
      request: POST /v1/messages
      customer: *acme
      body: { model: large, max_tokens: 15000, messages: [] }
      origin: { body: { usage: { input_tokens: 10, output_tokens: 15000 } } }
      expect: allowed
    - { <<: *large, expect: refused, by: anthropic-tokens }
    - { <<: *large, body: { model: small, max_tokens: 15000, messages: [] } }

- name: a provider's error costs nothing
  steps:
    - { request: POST /v1/responses, customer: *acme, body: { model: large, input: Hello }, origin: 500, remaining: { monthly: 2000000 } }

- name: a stranger gets a 401
  steps:
    - { request: GET /v1/models, expect: 401 }

- name: what cannot be counted is refused
  steps:
    - { request: POST /v1/batches, customer: *acme, body: { input_file_id: f }, expect: 403, by: unmetered }
    - { request: POST /v1/responses, customer: *acme, body: { model: large, background: true }, expect: 400, by: monthly }
