# One daemon on a volume; kubernetes-replicas.yaml has several.
# Push the image to your registry and name it below, then:
#   kubectl create secret generic onnxfuse --from-literal=ONNXFUSE_TOKEN="$(openssl rand -hex 24)"
#   kubectl apply -f deploy/kubernetes.yaml
# Registry secrets and tokens go into the same secret, under their ONNXFUSE_ names.
# With ONNXFUSE_MLFLOW_URL=http://mlflow:5000, start MLflow with --allowed-hosts mlflow:5000, or it refuses our calls.
apiVersion: v1
kind: Service
metadata:
  name: onnxfuse
spec:
  selector:
    app.kubernetes.io/name: onnxfuse
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: onnxfuse
spec:
  replicas: 1 # a job lives on one replica's volume
  serviceName: onnxfuse
  selector:
    matchLabels:
      app.kubernetes.io/name: onnxfuse
  template:
    metadata:
      labels:
        app.kubernetes.io/name: onnxfuse
    spec:
      terminationGracePeriodSeconds: 35 # above drain_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: onnxfuse
          image: onnxfuse:0.2.0
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - secretRef:
                name: onnxfuse
          env:
            - name: ONNXFUSE_WORKERS
              value: "2"
            - name: ONNXFUSE_MAX_JOB_MEMORY # for each of four jobs, two of them from registries
              value: 768MiB
            - name: ONNXFUSE_MAX_VERIFY_MEMORY # for all verifications together
              value: 4GiB
            - name: ONNXFUSE_MAX_UPLOAD
              value: 16GiB
            - name: ONNXFUSE_MAX_STORED # leaves half the volume for jobs in progress
              value: 100GiB
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            limits:
              cpu: "2"
              memory: 8Gi # above the sum of those
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe: # not /readyz: on a full disk, clients must still fetch and delete jobs
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 200Gi
