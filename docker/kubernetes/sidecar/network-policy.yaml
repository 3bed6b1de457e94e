apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: datasphere
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: datasphere
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {datasphere-mcp/callers: "true"}
      ports:
        - port: 8000
    - from:
        - namespaceSelector:
            matchLabels: {datasphere-mcp/metrics: "true"}
      ports:
        - port: 9090
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # The tenant and the identity provider. A policy cannot name hosts, so this is any public address.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - port: 443
