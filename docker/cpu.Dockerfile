# Runs the tests without a GPU. See docs/containers.md.
FROM python:3.13-slim-trixie

# g++ builds the CUDA kernels for the host, where the tests run them.
# Debian drops superseded package versions, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=test,test-cuda
WORKDIR /gpupipe
COPY . .
RUN docker/install.sh /opt/venv ".[${EXTRAS}]"

# Any user id works: caches go under /tmp, and USER gives it a name.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/tmp \
    USER=gpupipe \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTEST_ADDOPTS="-p no:cacheprovider"
# The tests keep compiled kernels here.
RUN install --directory --mode 1777 .pytest_cache
USER 1000
CMD ["python", "-m", "pytest"]
