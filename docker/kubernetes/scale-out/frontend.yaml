apiVersion: apps/v1
kind: Deployment
metadata:
  name: datasphere-frontend
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: datasphere-frontend
  template:
    metadata:
      labels:
        app.kubernetes.io/name: datasphere-frontend
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: frontend
          image: localhost/datasphere-frontend
          imagePullPolicy: IfNotPresent
          # Plain HTTP: let only an ingress or a mesh that ends TLS reach this port.
          args: [datasphere-mcp, --http, --host, 0.0.0.0, --behind-tls-proxy, --allow-host, datasphere-mcp]
          env:
            - {name: DSP_BACKEND_ADDRESS, value: "datasphere-backend:50051"}
            - {name: DSP_BACKEND_CA, value: /etc/datasphere/tls/ca.crt}
            - {name: DSP_BACKEND_CLIENT_CERT, value: /etc/datasphere/tls/tls.crt}
            - {name: DSP_BACKEND_CLIENT_KEY, value: /etc/datasphere/tls/tls.key}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8000}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          lifecycle:
            # The Service goes on sending calls for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 10002
            runAsGroup: 10000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: frontend-tls, mountPath: /etc/datasphere/tls, readOnly: true}
      volumes:
        - name: frontend-tls
          secret: {secretName: datasphere-frontend-tls}
