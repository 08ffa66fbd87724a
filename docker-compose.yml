# `docker compose up` serves on the CPU, and `docker compose up gpu` on an NVIDIA card.
# Open the address in the log: it holds the token.

x-service: &service
  init: true
  ports: ["127.0.0.1:8642:8642"]
  volumes: ["workspace:/data"]
  environment: [HLOSCOPE_TOKEN]

services:
  cpu:
    <<: *service
    build: { context: ., target: cpu }

  gpu:
    <<: *service
    build: { context: ., target: gpu }
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  workspace:
