apiVersion: apps/v1
kind: Deployment
metadata:
  name: datasphere
spec:
  # The state volume holds SQLite files and a refresh token that may work only once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: datasphere
  template:
    metadata:
      labels:
        app.kubernetes.io/name: datasphere
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # Both services drain for up to 25 s.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: backend
          image: localhost/datasphere-backend
          imagePullPolicy: IfNotPresent
          env:
            - {name: DSP_ENV_FILE, value: /etc/datasphere/secrets/settings.env}
            - {name: DSP_TOKEN_KEY_FILE, value: /etc/datasphere/secrets/token-key}
            - {name: DSP_METRICS_LISTEN, value: "0.0.0.0:9090"}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            exec:
              command: [python, -m, sap_backend.probe, "unix:/run/datasphere/backend.sock"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            exec:
              command: [python, -m, sap_backend.probe, "unix:/run/datasphere/backend.sock"]
            periodSeconds: 15
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [python, -m, sap_backend.probe, "unix:/run/datasphere/backend.sock"]
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: socket, mountPath: /run/datasphere}
            - {name: state, mountPath: /var/lib/datasphere}
            - {name: scratch, mountPath: /tmp}
            - {name: secrets, mountPath: /etc/datasphere/secrets, readOnly: true}
            - {name: policy, mountPath: /etc/datasphere/policy, readOnly: true}
        - name: frontend
          image: localhost/datasphere-frontend
          imagePullPolicy: IfNotPresent
          # Plain HTTP: let only an ingress or a mesh that ends TLS reach this port.
          args: [datasphere-mcp, --http, --host, 0.0.0.0, --behind-tls-proxy, --allow-host, datasphere-mcp]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8000}
            initialDelaySeconds: 20
            timeoutSeconds: 5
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
            # Read-only, so that the frontend cannot put a socket of its own there.
            - {name: socket, mountPath: /run/datasphere, readOnly: true}
      volumes:
        - name: socket
          emptyDir: {sizeLimit: 1Mi}
        - name: scratch
          emptyDir: {sizeLimit: 64Mi}
        - name: state
          persistentVolumeClaim: {claimName: datasphere-state}
        - name: secrets
          secret: {secretName: datasphere-backend}
        - name: policy
          configMap: {name: datasphere-policy}
