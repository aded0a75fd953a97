# Two replicas, on ports 8080 and 8081, with PostgreSQL and an S3 server. Once:
#   for name in ONNXFUSE_TOKEN POSTGRES_PASSWORD S3_SECRET; do echo "$name=$(openssl rand -hex 24)"; done > .env
# Then: docker compose --env-file .env -f deploy/compose-replicas.yaml up -d
# With ONNXFUSE_MLFLOW_URL=http://mlflow:5000, start MLflow with --allowed-hosts mlflow:5000, or it refuses our calls.
x-replica: &replica
  build: ..
  image: onnxfuse:0.2.0
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}
  environment:
    ONNXFUSE_TOKEN: ${ONNXFUSE_TOKEN:?set it to a long random string}
    ONNXFUSE_DATABASE_URL: postgresql://onnxfuse@postgres/onnxfuse
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    ONNXFUSE_OBJECT_STORE: s3://onnxfuse
    ONNXFUSE_S3_ENDPOINT: http://s3:8333
    AWS_ACCESS_KEY_ID: onnxfuse
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it to a long random string}
    ONNXFUSE_WORKERS: "2"
    ONNXFUSE_MAX_JOB_MEMORY: 768MiB # for each of four jobs, two of them from registries
    ONNXFUSE_MAX_VERIFY_MEMORY: 4GiB # for all verifications together
  volumes:
    - /data # scratch space, a volume for each
  mem_limit: 8g # above the sum of those
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s # above drain_timeout

services:
  onnxfuse-1:
    <<: *replica
    ports:
      - "127.0.0.1:8080:8080"
  onnxfuse-2:
    <<: *replica
    ports:
      - "127.0.0.1:8081:8080"
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: onnxfuse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - records:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=onnxfuse]
      interval: 2s
      retries: 30
  s3: # SeaweedFS
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed, server]
    command:
      - -dir=/data
      - -ip=127.0.0.1 # for the servers behind S3, which ask for no key
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -volume.max=0 # as many as the disk holds
      - -volume.preStopSeconds=0
      - -master.volumeSizeLimitMB=1024
    environment:
      AWS_ACCESS_KEY_ID: onnxfuse
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
    volumes:
      - objects:/data
    healthcheck: # also makes the bucket, where it is missing
      test: >-
        wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
        { wget -q -O /dev/null http://127.0.0.1:8888/buckets/onnxfuse/ ||
        { echo s3.bucket.create -name onnxfuse | weed shell -master=127.0.0.1:9333; false; }; }
      interval: 2s
      retries: 30

volumes:
  records:
  objects:
