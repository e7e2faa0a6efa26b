#!/bin/bash
# build.sh REQUIREMENT: builds the checkout in place and installs it in .venv, with a line for each step and a dot for
# each two seconds. pip's own output is shown only if it fails.
set -euo pipefail
log=build/install.log
mkdir -p build

progress() {
    local line step
    printf 'Fetching the build tools '
    while :; do
        read -r -t 2 line || {
            [ $? -gt 128 ] || break
            printf .
        }
        case $line in
        *Cythonizing*) step="Translating ${line##*/} to C" ;;
        "building '"*"' extension") step="Compiling $(cut -d"'" -f2 <<<"$line")" ;;
        "Installing collected packages:"*pyverbs*) step=Installing ;;
        *) continue ;;
        esac
        printf '\n%s ' "$step"
    done
    printf '\nThat took %s seconds.\n' $SECONDS
}

PYTHONUNBUFFERED=1 .venv/bin/python -m pip install --verbose --disable-pip-version-check --editable "$1" 2>&1 |
    tee $log | progress || {
    tail -n 40 $log >&2
    echo "The build failed. All of its output is in $log." >&2
    exit 1
}
