# One quantd, with Prometheus and Grafana. Nothing here asks for a password, so
# every port is published on loopback only.
name: quantd

include:
  - monitoring.yml

services:
  quantd:
    build: ..
    environment:
      QUANTD_INSECURE: "true"
    ports:
      - 127.0.0.1:50051:50051
    volumes:
      - quantd-data:/var/lib/quantd
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than quantd's drain.
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  quantd-data:
