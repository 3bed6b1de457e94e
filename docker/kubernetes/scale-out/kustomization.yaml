# Stateless frontends in pods of their own, against one backend over mutual TLS.
# It also needs the Secrets datasphere-backend-tls and datasphere-frontend-tls: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../sidecar
  - frontend.yaml
  - backend-service.yaml
  - network-policy.yaml
patches:
  - path: backend-patch.yaml
  - target: {kind: Service, name: datasphere-mcp}
    patch: |
      - op: replace
        path: /spec/selector
        value: {app.kubernetes.io/name: datasphere-frontend}
  - target: {kind: NetworkPolicy, name: datasphere}
    patch: |
      - op: replace
        path: /spec/ingress/0
        value:
          from:
            - podSelector:
                matchLabels: {app.kubernetes.io/name: datasphere-frontend}
          ports:
            - port: 50051
