# What the API servers and the workers have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: quantd
          image: quantd
          envFrom:
            - configMapRef:
                name: quantd
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
            - secretRef:
                name: quantd-store
                optional: true
          ports:
            - name: metrics
              containerPort: 9464
          # The kubelet's probes cannot speak TLS, so health has a port of its own.
          startupProbe:
            grpc:
              port: 50052
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 50052
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc:
              port: 50052
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/quantd
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: data
          emptyDir:
            sizeLimit: 40Gi
        - name: scratch
          emptyDir: {}
