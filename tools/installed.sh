#!/bin/sh
# installed.sh PYTHON PACKAGE PYTEST_ARGUMENT...: installs a wheel, an sdist or a URL in a new environment
# outside the checkout, and runs tests there. CFLAGS goes to the build; RUN_WITH holds variables for the tests.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
python=$1
package=$2
[ ! -e "$package" ] || package=$(realpath "$package")
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$python" -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --disable-pip-version-check "$package" \
    pytest pytest-timeout hypothesis numpy cython setuptools
cp -R "$root/tests" "$root/fuzz" "$root/docs" "$root/README.md" "$root/pyproject.toml" "$work"
cd "$work"
# shellcheck disable=SC2086
env -u CFLAGS -u PYTHONPATH PATH="$work/venv/bin:$PATH" ${RUN_WITH:-} python -m pytest -q "$@"
