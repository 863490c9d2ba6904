# The learner of compose.yaml. torch's own wheel brings CUDA with it.
FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[train,data]"
ENTRYPOINT ["spicegym"]
