# ONNXFUSE_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up -d
# With ONNXFUSE_MLFLOW_URL=http://mlflow:5000, start MLflow with --allowed-hosts mlflow:5000, or it refuses our calls.
services:
  onnxfuse:
    build: ..
    image: onnxfuse:0.2.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:8080:8080"
    environment:
      ONNXFUSE_TOKEN: ${ONNXFUSE_TOKEN:?set it to a long random string}
      ONNXFUSE_WORKERS: "2"
      ONNXFUSE_MAX_JOB_MEMORY: 768MiB # for each of four jobs, two of them from registries
      ONNXFUSE_MAX_VERIFY_MEMORY: 4GiB # for all verifications together
    volumes:
      - data:/data
    mem_limit: 8g # above the sum of those
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # above drain_timeout

volumes:
  data:
