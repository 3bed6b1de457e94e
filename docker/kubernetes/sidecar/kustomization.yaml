# One pod in which the frontend reaches the backend over a Unix socket.
# It needs the Secret datasphere-backend and the ConfigMap datasphere-policy: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - state.yaml
  - service.yaml
  - network-policy.yaml
