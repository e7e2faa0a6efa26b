#!/bin/sh
# Prints the path of conda-forge's Python of this version, such as 3.12 or 3.14t.
set -eu

case $1 in
*t) package=python-freethreading=${1%t} ;;
*) package=python=$1 ;;
esac
prefix=$("$(dirname "$0")/conda.sh" "$package")
echo "$prefix/bin/python"
