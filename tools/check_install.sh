#!/usr/bin/env bash
# Installs the committed code outside the checkout in three ways, and runs the demo from each.
# PYTHON picks the interpreter: a name on the PATH, or an absolute path.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYGRAD_BACKEND

"${PYTHON:-python3}" -m venv env
env/bin/pip install -q build
git clone -q "$repo" source
PYGRAD_STRICT_BUILD=1 env/bin/python -m build --outdir dist source >build.log 2>&1 ||
    { cat build.log; exit 1; }
ls -l dist/*-cp310-abi3-*.whl # built from the sdist
[ "$(wc -c <dist/*.whl)" -lt 3000000 ] || { echo "the wheel is over 3 MB"; exit 1; }

check() {
    env/bin/pip install -q --no-cache-dir "$1"
    env/bin/python -m pygrad demo | tee demo.log
    grep -q "backend: $2" demo.log
    env/bin/pip uninstall -q -y pygrad-engine
}

check dist/*.whl native
PYGRAD_STRICT_BUILD=1 check "git+file://$repo" native
CC=false check "git+file://$repo" "numpy, because the C core did not compile"
