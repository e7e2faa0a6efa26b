#!/bin/sh
# wheels.sh SDIST VERSION...: builds a manylinux wheel for each Python, in dist/.
# They are linked against glibc 2.28, whatever this machine has, because RDMA hosts often run RHEL 8.
set -eu
tools=$(dirname "$0")
sdist=$1
shift

machine=$(uname -m)
sysroot=$("$tools/conda.sh" "sysroot_linux-$(echo "$machine" | sed s/x86_//)=2.28")/$machine-conda-linux-gnu/sysroot
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/include"
ln -s /usr/include/infiniband /usr/include/rdma "$work/include"

export CC="${CC:-gcc} --sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -isystem $work/include"
# conda's own flags would leave its folders in the wheel's run path.
export LDSHARED="$CC -shared" CFLAGS='-O2 -g0 -DNDEBUG'
for version in "$@"; do
    echo "Building for Python $version"
    "$("$tools/python.sh" "$version")" -m venv "$work/$version"
    "$work/$version/bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$work/$version" "$sdist"
    auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir dist "$work/$version"/*.whl
done
