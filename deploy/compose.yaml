# ONNXFUSE_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up -d
services:
  onnxfuse:
    build: ..
    image: onnxfuse:0.1.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:8080:8080"
    environment:
      ONNXFUSE_TOKEN: ${ONNXFUSE_TOKEN:?set it to a long random string}
      ONNXFUSE_WORKERS: "2"
      ONNXFUSE_MAX_JOB_MEMORY: 768MiB # four jobs, two of them from registries, fit mem_limit
      ONNXFUSE_MAX_VERIFY_MEMORY: 3GiB # for each job; raise it with mem_limit
    volumes:
      - data:/data
    mem_limit: 4g
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # above drain_timeout

volumes:
  data:
