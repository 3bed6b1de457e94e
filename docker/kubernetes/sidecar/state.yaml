apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: datasphere-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
