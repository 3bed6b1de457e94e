apiVersion: v1
kind: Service
metadata:
  name: datasphere-backend
spec:
  selector:
    app.kubernetes.io/name: datasphere
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
