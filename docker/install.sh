#!/bin/sh
# The images' Python install step, which also runs outside Docker. From the checkout:
#   docker/install.sh VENV ".[EXTRAS]" [PACKAGE ...]
set -eu
venv=${1:?usage: docker/install.sh VENV ".[EXTRAS]" [PACKAGE ...]}
shift
python3 -m venv "$venv"
"$venv/bin/pip" install --no-cache-dir --editable "$@"
"$venv/bin/pip" check
"$venv/bin/python" -c "import gpupipe as gp; assert list(gp.Dataset.range(3)) == [0, 1, 2]"
