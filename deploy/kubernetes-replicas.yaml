# Replicas over your PostgreSQL and S3. Push the image to your registry, name it and the bucket below, then:
#   kubectl create secret generic onnxfuse --from-env-file=secrets.env
#   kubectl apply -f deploy/kubernetes-replicas.yaml
# secrets.env has ONNXFUSE_TOKEN, ONNXFUSE_DATABASE_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and any registry
# secrets and tokens under their ONNXFUSE_ names.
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
kind: Deployment
metadata:
  name: onnxfuse
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: onnxfuse
  template:
    metadata:
      labels:
        app.kubernetes.io/name: onnxfuse
    spec:
      terminationGracePeriodSeconds: 135 # above preStop and drain_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: onnxfuse
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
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
            - name: ONNXFUSE_OBJECT_STORE
              value: s3://your-bucket/onnxfuse
            - name: AWS_REGION
              value: us-east-1
            - name: ONNXFUSE_WORKERS
              value: "2"
            - name: ONNXFUSE_MAX_JOB_MEMORY # for each of four jobs, two of them from registries
              value: 768MiB
            - name: ONNXFUSE_MAX_VERIFY_MEMORY # for all verifications together
              value: 4GiB
            - name: ONNXFUSE_MAX_UPLOAD
              value: 8GiB
            - name: ONNXFUSE_DRAIN_TIMEOUT # a job that takes longer starts again on another replica
              value: 2m
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            limits:
              cpu: "2"
              memory: 8Gi # above the sum of those
          lifecycle:
            preStop: # until the Service no longer sends new jobs here
              exec: {command: [sleep, "5"]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe: # not /readyz: in an outage of a store, clients need a 503, and their jobs' states
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /data
      volumes:
        - name: scratch # from the default storage class, since a node's own disk is too small
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests:
                    storage: 100Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onnxfuse
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # an outage of the database must not block a node's drain
  selector:
    matchLabels:
      app.kubernetes.io/name: onnxfuse
---
# Every replica reports the whole queue, so serve the metric as max(onnxfuse_jobs_queued), not as a sum. With
# prometheus-adapter:
#   externalRules:
#     - seriesQuery: onnxfuse_jobs_queued
#       resources: {overrides: {namespace: {resource: namespace}}}
#       metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: onnxfuse
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: onnxfuse}
  minReplicas: 2
  maxReplicas: 10 # each takes up to 7 connections to PostgreSQL
  metrics:
    - type: External
      external:
        metric: {name: onnxfuse_jobs_queued}
        target: {type: AverageValue, averageValue: "2"} # as many wait as a replica runs
  behavior:
    scaleDown: # an empty queue does not mean idle workers
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
