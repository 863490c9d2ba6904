# Sandbox(image="reasoning-gym"). The compiler is for the library's SAT solver, which has no wheel.
ARG BASE=python:3.11-slim
FROM $BASE
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/* \
    && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "reasoning-gym==0.1.25"
