# Envoy on port 8000 with the limiter inside it, in front of an API on port 3000. `make envoy` builds the filter.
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
                upgrade_configs: [{ upgrade_type: websocket }]
                route_config:
                  virtual_hosts:
                    - { name: api, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: api } }] }
                http_filters:
                  - name: envoy.filters.http.wasm
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: rltbe
                        # After a crash, Envoy starts the filter again. Requests get a 503 until it has.
                        failure_policy: FAIL_RELOAD
                        vm_config:
                          code: { local: { filename: build/rltbe-envoy.wasm } }
                          environment_variables:
                            host_env_keys: [RLTBE_SECRET, RLTBE_LEDGER_URL, RLTBE_LEDGER_TOKEN, RLTBE_ALLOW_HTTP]
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: |
                            rules:
                              - { name: per-ip, rate: 100/s }
                  - name: envoy.filters.http.router
                    typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
  clusters:
    - name: api
      load_assignment:
        cluster_name: api
        endpoints: [{ lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } } }] }]
    # Only for a ledger, a jwks_url or customers. A call goes to the cluster that is named after its URL's host, as
    # for RLTBE_LEDGER_URL=https://limiter.example.com. It is the cluster that has TLS, whatever the URL says.
    - name: limiter.example.com
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      load_assignment:
        cluster_name: limiter.example.com
        endpoints: [{ lb_endpoints: [{ endpoint: { address: { socket_address: { address: limiter.example.com, port_value: 443 } } } }] }]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: limiter.example.com
          common_tls_context:
            validation_context:
              trusted_ca: { filename: /etc/ssl/certs/ca-certificates.crt }
              match_typed_subject_alt_names: [{ san_type: DNS, matcher: { exact: limiter.example.com } }]
admin:
  address: { socket_address: { address: 127.0.0.1, port_value: 9901 } }
