# It has no `replicas`, which would undo the autoscaler's choice at each apply.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd-worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      # A job that does not end within the drain starts again on another worker.
      terminationGracePeriodSeconds: 630
      containers:
        - name: quantd
          env:
            - {name: QUANTD_ROLE, value: worker}
            - {name: QUANTD_DRAIN_TIMEOUT, value: 600s}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
---
# An idle worker uses no CPU and a busy one most of its request, so this adds
# workers while over half of them are busy.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: quantd-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: quantd-worker
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 50
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
