# A path is /NAMESPACE/RESOURCE[.GROUP][/SUBRESOURCE], and a method is CREATE, UPDATE or DELETE.
paths: strict # so that `pods` does not cover `pods.GROUP`
rules:
  - name: pods
    match: { method: CREATE, path: "/:namespace/pods" }
    key: param:namespace
    rate: 10/min
    burst: 20
  - { name: per-user, key: user, label: user, rate: 50/s, burst: 200 }
