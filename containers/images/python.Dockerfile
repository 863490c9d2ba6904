# The default image. It holds nothing of spicegym: the runner is sent when a container starts.
FROM python:3.11-slim
RUN pip install --no-cache-dir "numpy>=2,<3" "scipy>=1.13,<2" "sympy>=1.13,<2"
USER 65534:65534
