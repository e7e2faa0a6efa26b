#!/bin/sh
# Installs those system packages of the named groups that are missing: build, guest, test, mad, fuzz, bench, aarch64.
# Only `build` is a must; what needs the others says so itself when it finds them missing.
set -eu

packages_of() {
    case $1 in
    build) echo gcc libc6-dev python3-dev python3-venv libibverbs-dev librdmacm-dev ibverbs-providers ;;
    guest) echo qemu-system-x86 busybox-static cpio kmod xz-utils zstd iproute2 make libelf1 ;;
    test) echo python3-pyverbs perftest ibverbs-utils rdmacm-utils dapl2-utils libdapl-dev ;;
    mad) echo libibumad3 ibsim-utils libumad2sim0 opensm infiniband-diags graphviz ;;
    fuzz) echo clang libclang-rt-dev ;;
    aarch64) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    bench) echo python3-pyverbs perftest valgrind ;;
    *) echo "packages.sh: there is no group '$1'" >&2 && exit 2 ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

updated=
for group in "$@"; do
    packages=$(packages_of "$group")
    if ! command -v apt-get >/dev/null; then
        echo "No apt here; assuming the equivalents of: $packages"
        continue
    fi
    missing=
    for package in $packages; do
        case $(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null || true) in
        installed* | *" installed"*) ;;
        *) missing="$missing $package" ;;
        esac
    done
    [ -n "$missing" ] || continue

    echo "Installing$missing"
    # One broken repository fails the update; the install shows whether that matters.
    [ -n "$updated" ] || apt_get update || true
    updated=yes
    # shellcheck disable=SC2086
    if ! apt_get install --yes --no-install-recommends $missing >/dev/null; then
        echo "Could not install them. As root, run: apt-get install$missing" >&2
        [ "$group" != build ] || exit 1
    fi
done

# Installing Debian's prometheus would start a server, so promtool alone is taken out of the package.
case " $* " in *" mad "*)
    if command -v apt-get >/dev/null && ! command -v promtool >/dev/null; then
        echo "Installing promtool"
        [ -n "$updated" ] || apt_get update || true
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        cd "$scratch"
        {
            { apt-get -qq download promtool || apt-get -qq download prometheus; } 2>/dev/null &&
                dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool &&
                as_root install usr/bin/promtool /usr/local/bin/
        } || echo "Could not install it. Put promtool, of the package prometheus, on PATH." >&2
    fi
    ;;
esac
