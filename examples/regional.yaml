# yaml-language-server: $schema=../docs/rules.schema.json
# A limit for each address, each network and each country at once, with more room in the home
# market. Past its share, a country gets the origin's cheaper answers instead of none.
exempt: { ip: 192.0.2.0/24 }
rules:
  - name: address
    label: ip
    rate: 5/s
    burst: 10
    tiers:
      - { name: home, match: { country: [DE, NO, SE] }, rate: 20/s, burst: 40 }
  - { name: network, key: "ip:24,48", label: "ip:24,48", rate: 50/s, burst: 100 }
  - { name: country, match: { not: { continent: EU } }, key: country, label: country, rate: 30/s, action: degrade }
