#!/bin/sh
# Measures the lines of Python and Cython that the tests run on this machine, in a traced copy under build/.
set -eu
cd "$(dirname "$0")/.."
rm -rf build/coverage
mkdir -p build/coverage
git ls-files -z | xargs -0 cp --parents --target-directory build/coverage
cd build/coverage

CFLAGS='-O0 -DCYTHON_TRACE=1 -DCYTHON_TRACE_NOGIL=1 -DCYTHON_USE_SYS_MONITORING=0' python setup.py -q build_ext --inplace
cp build/cython/pyverbs/_core/verbs.c pyverbs/_core # where Cython's plugin looks for it
export PYTHONPATH="$PWD" COVERAGE_FILE="$PWD/.coverage" COVERAGE_CORE=ctrace
# Tracing allocates and takes the GIL, so tests of those two fail here. `make test` is what judges them.
python -m coverage run -m pytest -p no:benchmark -q --tb=line --ignore tests/shm tests || true
python -m coverage combine --quiet
python -m coverage report
