# SGLang on GPU 0 and the learner on GPU 1. It has not been run: see docs/guides/gpus.md. From the checkout:
#   export SGLANG_ADMIN_API_KEY=$(openssl rand -hex 16)
#   docker compose -f containers/training/compose.yaml up --abort-on-container-exit
# The server reads each update from /runs, so both mount it at that path. No port is published.
x-volumes: &volumes
  - ${RUNS:-../../runs}:/runs
  - models:/root/.cache/huggingface

services:
  sglang:
    image: ${SGLANG_IMAGE:-lmsysorg/sglang:v1.0.1}
    command:
      - python3
      - -m
      - sglang.launch_server
      - --model-path=${MODEL:-Qwen/Qwen3-1.7B}
      - --host=0.0.0.0
      - --port=30000
      - --admin-api-key=${SGLANG_ADMIN_API_KEY:?choose a key}
    shm_size: 16g
    volumes: *volumes
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:30000/ready')"]
      interval: 10s
      start_period: 30m
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }]

  learner:
    build:
      context: ../..
      dockerfile: containers/training/Dockerfile
    command:
      - train
      - grpo-1gpu
      - --model=${MODEL:-Qwen/Qwen3-1.7B}
      - --set=sampler=sglang:http://sglang:30000
      - --set=share_gpu=false
      - --out=/runs/${RUN:-grpo}
      - --resume
    environment: [SGLANG_ADMIN_API_KEY]
    volumes: *volumes
    depends_on:
      sglang: { condition: service_healthy }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["1"], capabilities: [gpu] }]

volumes:
  models:
