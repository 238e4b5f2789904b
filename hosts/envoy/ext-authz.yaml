# Envoy on port 8000, in front of an API on port 3000. It asks the limiter on port 8080 about each request.
static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 8000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # Without this, Envoy takes the client's address from a header that the client can write.
                use_remote_address: true
                normalize_path: true
                route_config:
                  virtual_hosts:
                    - { name: api, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: api } }] }
                http_filters:
                  # The origin trusts these, so a client must not send its own.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations: [{ remove_on_match: { key_matcher: { safe_regex: { regex: "rltbe[-_].*" } } } }]
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      # While the limiter is down, requests get a 503. `true` serves them instead, with no limit and no bill.
                      failure_mode_allow: false
                      status_on_error: { code: ServiceUnavailable }
                      allowed_headers: { patterns: [{ safe_regex: { regex: "[^:].*" } }] }
                      http_service:
                        server_uri: { uri: rltbe, cluster: rltbe, timeout: 5s }
                        path_prefix: /.rltbe/auth
                        authorization_request:
                          headers_to_add:
                            - { key: RLTBE-Token, value: YOUR_SERVICE_TOKEN }
                            - { key: RLTBE-Host, value: "%REQ(:AUTHORITY)%" }
                        authorization_response:
                          allowed_upstream_headers: { patterns: [{ prefix: rltbe- }] }
                          allowed_client_headers_on_success: { patterns: [{ contains: ratelimit }] }
                  - name: envoy.filters.http.router
                    typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
  clusters:
    - name: api
      load_assignment:
        cluster_name: api
        endpoints: [{ lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } } }] }]
    - name: rltbe
      load_assignment:
        cluster_name: rltbe
        endpoints: [{ lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8080 } } } }] }]
admin:
  address: { socket_address: { address: 127.0.0.1, port_value: 9901 } }
