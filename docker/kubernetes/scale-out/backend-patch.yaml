apiVersion: apps/v1
kind: Deployment
metadata:
  name: datasphere
spec:
  template:
    spec:
      containers:
        - name: frontend
          $patch: delete
        - name: backend
          env:
            # The socket stays, for the probes.
            - {name: DSP_LISTEN, value: "unix:/run/datasphere/backend.sock,0.0.0.0:50051"}
            - {name: DSP_TLS_CERT, value: /etc/datasphere/tls/tls.crt}
            - {name: DSP_TLS_KEY, value: /etc/datasphere/tls/tls.key}
            - {name: DSP_TLS_CLIENT_CA, value: /etc/datasphere/tls/ca.crt}
          ports:
            - {name: grpc, containerPort: 50051}
          volumeMounts:
            - {name: backend-tls, mountPath: /etc/datasphere/tls, readOnly: true}
      volumes:
        - name: backend-tls
          secret: {secretName: datasphere-backend-tls}
