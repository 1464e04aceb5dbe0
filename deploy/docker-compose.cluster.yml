# A cluster on one host: two API servers, two workers and Temporal's development
# server. TENANT_TOKENS holds the tokens file.
name: quantd-cluster

include:
  - monitoring.yml

x-settings: &settings
  QUANTD_TEMPORAL: temporal:7233
  # The API servers need these too, since they estimate each job's memory.
  QUANTD_THREADS_PER_WORKER: "2"
  QUANTD_WORKER_MEMORY_LIMIT: 7GiB

x-node: &node
  build: ..
  volumes:
    - quantd-data:/var/lib/quantd
  networks:
    default:
      # Prometheus finds every node by this name.
      aliases: [quantd]
    queue: {}
  depends_on:
    temporal:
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
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes:
      - temporal-data:/home/temporal
    # It has no authentication, so only quantd may reach it.
    networks: [queue]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s
      retries: 12
    restart: unless-stopped

networks:
  queue:
    internal: true

secrets:
  tokens:
    environment: TENANT_TOKENS

volumes:
  quantd-data:
  temporal-data:
