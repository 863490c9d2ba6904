# Sandbox(image="torch"). The compiler is for torch.compile.
FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "numpy>=2,<3" "scipy>=1.13,<2" \
    && pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu "torch==2.13.0"
USER 65534:65534
