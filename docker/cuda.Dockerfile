# Runs the GPU benchmarks, the GPU tests and compute-sanitizer. See docs/containers.md.
# The devel image has compute-sanitizer and g++.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

# Ubuntu drops superseded package versions, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /gpupipe
COPY . .
RUN docker/install.sh /opt/venv ".[cuda13,test]" torch "jax[cuda13]"

# Any user id works: caches go under /tmp, and USER gives it a name.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/tmp \
    USER=gpupipe \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTEST_ADDOPTS="-p no:cacheprovider"
# The tests keep compiled kernels in the second.
RUN install --directory --mode 1777 reports .pytest_cache
USER 1000
CMD ["python", "-m", "benchmarks.gpu"]
