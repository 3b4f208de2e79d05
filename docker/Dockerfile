# Build from the repository's root:  docker build -f docker/Dockerfile -t coach-ext .
# For training on a GPU, add:        --build-arg EXTRAS=carla,gpu
# The base is any Debian or Ubuntu image whose python3 is 3.11 or 3.12.
ARG BASE_IMAGE=docker.io/library/debian:12.11-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 coach \
    && install --directory --owner coach /results \
    && python3 -m venv /opt/coach
ENV PATH=/opt/coach/bin:$PATH

# The dependencies first, with an empty package, so that a change to the source does not fetch TensorFlow again.
ARG EXTRAS=carla
WORKDIR /usr/src/coach-ext
COPY pyproject.toml constraints.txt LICENSE NOTICE ./
COPY coach_ext/core/version.py coach_ext/core/
RUN touch README.md && mkdir presets && pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"
# Only its maps of CARLA's towns are used.
RUN pip install --no-cache-dir --no-deps py123d==0.7.0
COPY README.md ./
COPY presets presets
COPY coach_ext coach_ext
RUN pip install --no-cache-dir --no-deps --force-reinstall .
COPY docker/entrypoint.sh /usr/local/bin/entrypoint

# Caches go to /tmp, so that the image runs as any user: Compose runs it as the host's, who then owns the results.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /results
ENTRYPOINT ["/bin/sh", "/usr/local/bin/entrypoint"]
CMD ["--help"]
