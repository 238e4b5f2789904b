# Traefik on port 8000. Run it in this folder: traefik --configFile=traefik.yaml
entryPoints:
  web:
    address: "127.0.0.1:8000"
    # Traefik keeps X-Forwarded-For only from these. Add your load balancer if its address is a public one.
    forwardedHeaders:
      trustedIPs: [10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, "::1/128", "fc00::/7"]
providers:
  file: { filename: routes.yaml }
global: { checkNewVersion: false, sendAnonymousUsage: false }
