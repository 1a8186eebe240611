# docker build -f deploy/Dockerfile -t REGISTRY/lesion:0.1.0 .
# docker build -f deploy/Dockerfile -t REGISTRY/lesion-predict:0.1.0 --target predict .

# Predicts and serves on CPUs, with no torch or CUDA.
FROM python:3.12-slim-bookworm AS predict

# KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir 'ray==2.61.0' -r /src/requirements/predict.txt \
    && pip install --no-cache-dir --no-deps /src

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

RUN useradd --create-home --uid 1000 lesion
USER 1000
WORKDIR /home/lesion
# Without this file, Ray's head asks the cloud's metadata address where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml

# The default. It also trains, on CPU and GPU nodes: torch's wheels bring CUDA, and the node brings the driver.
FROM predict AS train

USER root
# torch.compile needs a compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir /src
USER 1000

# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    ORT_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
