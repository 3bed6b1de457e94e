apiVersion: v1
kind: Service
metadata:
  name: datasphere-mcp
spec:
  selector:
    app.kubernetes.io/name: datasphere
  ports:
    - {name: http, port: 8000, targetPort: http}
