apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd-api
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: api
  template:
    metadata:
      labels:
        app.kubernetes.io/component: api
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: api
      containers:
        - name: quantd
          env:
            - {name: QUANTD_ROLE, value: api}
            - {name: QUANTD_DRAIN_TIMEOUT, value: 25s}
            - {name: QUANTD_TLS_CERT, value: /etc/quantd/tls/tls.crt}
            - {name: QUANTD_TLS_KEY, value: /etc/quantd/tls/tls.key}
            - {name: QUANTD_TOKENS_FILE, value: /etc/quantd/tokens/tokens}
          ports:
            - name: grpc
              containerPort: 50051
          # Checking a submission briefly takes about twice the model's size.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: tls, mountPath: /etc/quantd/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/quantd/tokens, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: quantd-tls
        - name: tokens
          secret:
            secretName: quantd-tokens
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quantd-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: api
