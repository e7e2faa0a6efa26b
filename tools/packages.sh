#!/bin/sh
# Installs those system packages of the named groups that are missing: build, guest, test, mad, fuzz, bench, aarch64.
# Without root or sudo it stops, with the command for root to run. If apt lacks a package, only `build` is a must.
set -eu

packages_of() {
    case $1 in
    build) echo gcc libc6-dev python3-dev python3-venv libibverbs-dev librdmacm-dev ibverbs-providers ;;
    guest) echo qemu-system-x86 busybox-static cpio kmod xz-utils zstd iproute2 make libelf1 ;;
    test) echo python3-pyverbs perftest ibverbs-utils rdmacm-utils dapl2-utils libdapl-dev ;;
    mad) echo libibumad3 ibsim-utils libumad2sim0 libopensm-dev libwrap0 infiniband-diags graphviz ;;
    fuzz) echo clang libclang-rt-dev ;;
    aarch64) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static ;;
    bench) echo python3-pyverbs perftest valgrind iproute2 ;;
    *) echo "packages.sh: there is no group '$1'" >&2 && exit 2 ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

missing_of() {
    for package in $1; do
        case $(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null || true) in
        installed* | *" installed"*) ;;
        *) printf ' %s' "$package" ;;
        esac
    done
}

if ! command -v apt-get >/dev/null; then
    for group in "$@"; do
        echo "No apt here; assuming the equivalents of: $(packages_of "$group")"
    done
    exit
fi

packages=$(for group in "$@"; do packages_of "$group"; done)
missing=$(missing_of "$(echo "$packages" | tr ' ' '\n' | sort -u)")
if [ -n "$missing" ]; then
    if ! as_root true 2>/dev/null; then
        echo "System packages are missing, and you cannot use sudo. Have root run this, then try again:" >&2
        echo "  apt-get update && apt-get install --no-install-recommends$missing" >&2
        exit 1
    fi
    # One broken repository fails the update; the install shows whether that matters.
    apt_get update || true
fi

for group in "$@"; do
    missing=$(missing_of "$(packages_of "$group")")
    [ -n "$missing" ] || continue
    echo "Installing$missing"
    # shellcheck disable=SC2086
    if ! apt_get install --yes --no-install-recommends $missing >/dev/null; then
        echo "Could not install them. As root, run: apt-get install$missing" >&2
        [ "$group" != build ] || exit 1
    fi
done

# unpack PATH PACKAGE...: takes one program into .venv, out of the first of these packages that apt has.
unpack() (
    path=$1 target=$bin/${1##*/}
    shift
    [ ! -x "/$path" ] && [ ! -x "$target" ] && ! command -v "${path##*/}" >/dev/null || exit 0
    echo "Unpacking ${path##*/} into .venv"
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    download() { for package in "$@"; do apt-get -qq download "$package" && return; done; }
    {
        { download "$@" || { apt_get update && download "$@"; }; } 2>/dev/null &&
            dpkg-deb --fsys-tarfile ./*.deb | tar -x "./$path" && install -D "$path" "$target"
    } || echo "Could not get it. Put it on PATH; it is in the package $1." >&2
)

# Installing these packages would start servers: in opensm's case, a subnet manager on every InfiniBand port of this host.
bin=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin
case " $* " in *" mad "*)
    unpack usr/sbin/opensm opensm
    unpack usr/bin/promtool promtool prometheus
    ;;
esac
