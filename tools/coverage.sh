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
# Subprocesses go without the plugin, which takes seconds to start.
printf '[run]\nparallel = true\ninclude = %s/pyverbs/**/*.py\npatch = _exit\n' "$PWD" >subprocesses.ini
echo 'import os; os.environ["COVERAGE_PROCESS_START"] = "'"$PWD"'/subprocesses.ini"' >conftest.py
# Tracing runs Python between any two lines, which the tests left out cannot bear. `make test` judges the others.
python -m coverage run -m pytest -p no:benchmark -q --tb=line --ignore tests/shm --ignore tests/soak \
    -k 'not ctrl_c and not test_exit_is_quiet' tests || true
python -m coverage combine --quiet
python - <<'END'
import coverage

measured = coverage.Coverage()
measured.load()
measured.analysis2("pyverbs/_core/verbs.pyx")  # only then does the plugin know the files that it includes
raise SystemExit(measured.report() < 90)
END
