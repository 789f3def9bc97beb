#!/bin/bash
# Compiles the operator into the package, and leaves a wheel in dist/.
set -euo pipefail

(cd custom_ops && python setup_ops.py build --build-lib built)
cp "$(find custom_ops/built -name '*.so')" src/paddle_engine/ops.so
python -m pip wheel --no-deps --no-build-isolation --wheel-dir dist .
