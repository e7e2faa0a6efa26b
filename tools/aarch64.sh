#!/bin/sh
# aarch64.sh SDIST PYTEST_ARGUMENT...: cross-builds a wheel for aarch64, and runs tests on it under qemu-user.
# With "-" for SDIST it uses the last wheel. It needs Debian or Ubuntu, and no root: the arm64 packages are only
# unpacked, in build/aarch64.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
sdist=$1
[ "$sdist" = - ] || sdist=$(realpath "$sdist")
shift

qemu=qemu-aarch64-static # a build with plugins aborts when a forked child starts a thread
work=$root/build/aarch64
sysroot=$work/sysroot
version=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
pip="$work/host/bin/pip --quiet --disable-pip-version-check"

arm64_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work/apt" -o Dir::State::status=/dev/null \
        -o Dir::Cache="$work/apt" "$@"
}

if [ ! -e "$work/.complete" ]; then
    rm -rf "$work"
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial" "$work/venv/bin"
    # One broken repository fails the update; the download shows whether that matters.
    arm64_apt update || true
    arm64_apt install --yes --download-only --no-install-recommends \
        "python$version" "libpython$version-dev" libstdc++6 libibverbs-dev librdmacm-dev ibverbs-providers
    for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done
    rm -r "$work/apt"
    [ -e "$sysroot/lib" ] || ln -s usr/lib "$sysroot/lib"

    # This machine's Python builds the wheel, with the other's configuration. An isolated build would not find that.
    /usr/bin/python3 -m venv "$work/host"
    $pip install --upgrade cython setuptools
    cp "$sysroot/usr/lib/python$version/_sysconfigdata__aarch64-linux-gnu.py" "$work/host/lib/python$version/site-packages"

    # Tests start sys.executable, which the kernel could not run were it the interpreter itself.
    printf '#!/bin/sh\nexec "%s" -L "%s" -0 "$0" "%s" "$@"\n' "$qemu" "$sysroot" "$sysroot/usr/bin/python$version" \
        >"$work/venv/bin/python"
    chmod +x "$work/venv/bin/python"
    echo "home = $sysroot/usr/bin" >"$work/venv/pyvenv.cfg"
    $pip install --target "$work/venv/lib/python$version/site-packages" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 pytest pytest-timeout hypothesis numpy \
        cython setuptools
    touch "$work/.complete"
fi

export CC="aarch64-linux-gnu-gcc --sysroot=$sysroot"
if [ "$sdist" != - ]; then
    rm -f "$work"/*.whl
    LDSHARED="$CC -shared" _PYTHON_HOST_PLATFORM=linux-aarch64 _PYTHON_SYSCONFIGDATA_NAME=_sysconfigdata__aarch64-linux-gnu \
        $pip wheel --no-deps --no-build-isolation --wheel-dir "$work" "$sdist"
    $pip install --upgrade --target "$work/venv/lib/python$version/site-packages" --only-binary :all: \
        --platform linux_aarch64 "$work"/*.whl
fi

rm -rf "$work/clone"
mkdir "$work/clone"
cd "$work/clone"
tar --create --directory "$root" --exclude='./.*' --exclude=./build --exclude=./dist --exclude='*.egg-info' \
    --exclude='*.so*' --exclude=__pycache__ . | tar --extract

# What qemu-user cannot run: the sanitizers; mremap() of no bytes; a silent death by a signal;
left_out="undefined or thread- or scribbling_peer or other_faults_still_end"
# what needs MADV_POPULATE_* to fail, which it ignores;
left_out="$left_out or registration_checks_the_memory or pages_on_demand or survives_shrinking or changes_all_or_nothing"
# and programs and libraries of this machine, or scripts that pip wrote for it.
left_out="$left_out or test_rping or test_rc_pingpong or scatter_to_cqe or hides_nothing or pings_from_anywhere"
env -u CFLAGS -u PYTHONPATH EMULATOR="$qemu -L $sysroot" LDSHARED="$CC -shared" \
    CPPFLAGS="-I$sysroot/usr/include/python$version" "$work/venv/bin/python" -m pytest -q -k "not ($left_out)" "$@"
