# Sandbox(image="torch"). The compiler is for torch.compile.
ARG BASE=python:3.11-slim
FROM $BASE
# Empty means pip's own index, whose wheels bring CUDA. The NVIDIA Container Toolkit brings the driver.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/* \
    && export PIP_BREAK_SYSTEM_PACKAGES=1 \
    && python3 -m pip install --no-cache-dir "numpy>=2,<3" "scipy>=1.13,<2" \
    && python3 -m pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "torch==2.13.0"
