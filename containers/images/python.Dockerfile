# The default image. It holds nothing of spicegym: the runner is sent when a container starts.
ARG BASE=python:3.11-slim
FROM $BASE
USER root
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "numpy>=2,<3" "scipy>=1.13,<2" "sympy>=1.13,<2"
