# One image for CPU and GPU: PyTorch's Linux wheels bring their own CUDA libraries.
#   docker build -t moa_lightning .
#   docker run --rm --shm-size=2g --user "$(id -u)" -v "$PWD:/data" moa_lightning moa-train holdout=KPL4
# Add --gpus all for a GPU.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY conf /src/conf
COPY moa_lightning /src/moa_lightning
RUN pip install --no-cache-dir -c /src/constraints.txt /src && rm -r /src

RUN useradd --uid 1000 moa && install -d -o moa /data
USER moa
WORKDIR /data
# Caches live beside the data, so they outlast the container and any user can write them.
ENV HOME=/data/.home USER=moa
CMD ["moa-train", "--help"]
