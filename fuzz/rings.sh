#!/bin/sh
# Fuzzes the software device's rings: fuzz/rings.sh [SECONDS [LIBFUZZER OPTION ...]]
# Needs clang and its runtime (libclang-rt-dev). An input that fails is left in build/fuzz/rings;
# once the cause is fixed, copy it to tests/shm/ring_inputs, which the tests replay.
set -eu
cd "$(dirname "$0")/.."
seconds=${1:-60}
[ $# = 0 ] || shift
work=build/fuzz/rings

mkdir -p $work/corpus
CC=${CLANG:-clang} "${PYTHON:-python3}" tools/build_shm.py --out $work --program fuzz/rings.c -- \
    -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
exec $work/rings -max_total_time="$seconds" -max_len=512 -len_control=0 -timeout=20 -use_value_profile=1 \
    -print_final_stats=1 -artifact_prefix=$work/ "$@" $work/corpus tests/shm/ring_inputs
