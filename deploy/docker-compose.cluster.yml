# A cluster on one host: two API servers, two workers, Temporal's development
# server, and SeaweedFS as the bucket. TENANT_TOKENS holds the tokens file, and
# STORE_SECRET the bucket's secret key.
name: quantd-cluster

include:
  - monitoring.yml

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: quantd
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?set it to a random word}

x-settings: &settings
  <<: *store-keys
  AWS_ENDPOINT_URL: http://store:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  QUANTD_STORE: s3://quantd/cluster
  QUANTD_TEMPORAL: temporal:7233
  # The API servers need these too, since they estimate each job's memory.
  QUANTD_THREADS_PER_WORKER: "2"
  QUANTD_WORKER_MEMORY_LIMIT: 7GiB

x-node: &node
  build: ..
  # Each node has a cache of its own.
  volumes:
    - /var/lib/quantd
  networks:
    default:
      # Prometheus finds every node by this name.
      aliases: [quantd]
    backend: {}
  depends_on:
    temporal:
      condition: service_healthy
    store:
      condition: service_healthy
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than quantd's drain.
  stop_grace_period: 30s
  restart: unless-stopped

x-api: &api
  <<: *node
  environment:
    <<: *settings
    QUANTD_ROLE: api
    QUANTD_TOKENS_FILE: /run/secrets/tokens
  secrets: [tokens]

services:
  api-1:
    <<: *api
    ports:
      - 127.0.0.1:50051:50051

  api-2:
    <<: *api
    ports:
      - 127.0.0.1:50061:50051

  worker:
    <<: *node
    environment:
      <<: *settings
      QUANTD_ROLE: worker
    deploy:
      replicas: 2
      resources:
        limits:
          memory: 8g

  temporal:
    image: temporalio/temporal:1.7.0
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db,
              --dynamic-config-value, matching.enableFairness=true]
    volumes:
      - temporal-data:/home/temporal
    # It has no authentication, so only quantd may reach it.
    networks: [backend]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s
      retries: 12
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -ip=store, -ip.bind=0.0.0.0, -master.telemetry=false, -volume.max=200,
              -master.volumeSizeLimitMB=1024]
    environment: *store-keys
    volumes:
      - store-data:/data
    # Only its S3 port asks for the key.
    networks: [backend]
    healthcheck:
      # It also makes the bucket.
      test: [CMD-SHELL, "printf 's3.bucket.create -name quantd\\n' | weed shell; echo s3.bucket.list | weed shell | grep -q quantd"]
      interval: 10s
      retries: 12
    restart: unless-stopped

networks:
  backend:
    internal: true

secrets:
  tokens:
    environment: TENANT_TOKENS

volumes:
  store-data:
  temporal-data:
