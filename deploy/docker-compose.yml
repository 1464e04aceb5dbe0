# One quantd, and a Prometheus that scrapes it. quantd has no authentication,
# so every port is published on loopback only.
name: quantd

services:
  quantd:
    build: ..
    command: ["--workers", "1"]
    ports:
      - 127.0.0.1:50051:50051
    volumes:
      - quantd-data:/var/lib/quantd
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus-data:/prometheus
    restart: unless-stopped

volumes:
  quantd-data:
  prometheus-data:
