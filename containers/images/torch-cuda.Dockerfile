# Sandbox(image="torch", gpu=True). The wheels bring CUDA, and the NVIDIA Container Toolkit brings the driver.
FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "numpy>=2,<3" "scipy>=1.13,<2" "torch==2.13.0"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65534:65534
