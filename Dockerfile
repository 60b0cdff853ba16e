# One image for the server and for every site. Mount a kit at /kit; see docs/deployment.md.
FROM python:3.14-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY custom custom
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir dist .

FROM python:3.14-slim
# PyTorch's default build runs on a CPU and on CUDA. For a smaller image, give its CPU-only package index.
ARG TORCH_INDEX=""
WORKDIR /install
COPY --from=build /src/dist dist
# The wheel states the version ranges.
# hadolint ignore=DL3013
RUN if [ -n "$TORCH_INDEX" ]; then \
        python -m pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision; \
    fi \
    && python -m pip install --no-cache-dir dist/*.whl
RUN useradd --create-home --uid 1000 fedward
USER 1000
WORKDIR /kit
# The server keeps the pretrained backbone and its phantoms in its kit. USER lets PyTorch run under any user id.
ENV HF_HOME=/kit/models FEDWARD_CACHE=/kit/models/fedward USER=fedward
# With --once, FLARE runs in the foreground, and the container's restart policy takes over from its own loop.
CMD ["bash", "startup/sub_start.sh", "--once"]
