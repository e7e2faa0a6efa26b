#!/bin/bash
# installed.sh PYTHON PACKAGE PYTEST_ARGUMENT...: installs a wheel, an sdist or a URL in a new environment, with its
# `benchmark` extra, and runs pytest in an unbuilt copy of the checkout, as the user of an RDMA host would.
# CFLAGS goes to the build; ALSO names more packages; RUN_WITH holds variables for the tests. A `--` among the arguments
# starts another run of pytest, and an emulator's `run` before a run's arguments puts it on that emulator.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
python=$1
package=$2
[ ! -e "$package" ] || package=file://$(realpath "$package")
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$python" -m venv "$work/venv"
# shellcheck disable=SC2086
"$work/venv/bin/pip" install --quiet --disable-pip-version-check "pyverbs-ng[benchmark] @ $package" ${ALSO:-}
mkdir "$work/clone"
cd "$work/clone"
tar --create --directory "$root" --exclude='./.*' --exclude=./build --exclude=./dist --exclude='*.egg-info' \
    --exclude='*.so*' --exclude=__pycache__ . | tar --extract
run=()
for argument in "$@" --; do
    if [ "$argument" != -- ]; then
        run+=("$argument")
        continue
    fi
    emulator=
    [[ ${run[0]} != */run ]] || { emulator=${run[0]} && run=("${run[@]:1}"); }
    # shellcheck disable=SC2086
    env -u CFLAGS -u PYTHONPATH PATH="$work/venv/bin:$PATH" ${RUN_WITH:-} $emulator python -m pytest -q "${run[@]}"
    run=()
done
