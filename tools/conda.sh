#!/bin/sh
# Prints the folder of a conda-forge package, such as python=3.12, and installs it there the first time.
# The status is 69 if that would need micromamba and there is none.
set -eu

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pyverbs-tools/$(echo "$1" | tr = -)
if [ ! -e "$prefix/.complete" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "$1 comes from conda-forge, and micromamba is not installed" >&2
        exit 69
    fi
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" >&2
    touch "$prefix/.complete"
fi
echo "$prefix"
