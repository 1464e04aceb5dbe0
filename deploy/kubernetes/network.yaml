apiVersion: v1
kind: Service
metadata:
  name: quantd
spec:
  selector:
    app.kubernetes.io/component: api
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
---
# Its name resolves to every node, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: quantd-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: quantd
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
