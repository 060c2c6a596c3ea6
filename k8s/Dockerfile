# From the repository's root:
#   docker build -f k8s/Dockerfile -t facereduce:0.3.0-cpu .
#   docker build -f k8s/Dockerfile -t facereduce:0.3.0-cuda --build-arg TORCH=cu130 .
# torch's wheels carry the CUDA libraries, and the node supplies the driver.
FROM python:3.11-slim
ARG TORCH=cpu

# Triton builds the code that launches its kernels with a C compiler.
RUN if [ "$TORCH" != cpu ]; then apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists; fi
RUN useradd --create-home --uid 1000 ray && pip install --no-cache-dir uv
RUN --mount=target=/source uv pip install --system --no-cache --compile-bytecode --torch-backend "$TORCH" /source

USER 1000
WORKDIR /home/ray
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
# GKE mounts the driver here, and tells no one.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV FACEREDUCE_MODELS=/home/ray/models
# Fetched and checked now, so that no pod needs the network for them.
ARG MODELS="yunet sface"
RUN if [ -n "$MODELS" ]; then facereduce models --fetch $MODELS; fi
