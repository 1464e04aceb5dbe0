# The disk budget, and as much again for new uploads and queued jobs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: quantd-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
