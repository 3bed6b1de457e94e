# Unlike a sidecar, a frontend in its own pod can be kept from the internet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: datasphere-frontend
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: datasphere-frontend
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {datasphere-mcp/callers: "true"}
      ports:
        - port: 8000
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: datasphere}
      ports:
        - port: 50051
