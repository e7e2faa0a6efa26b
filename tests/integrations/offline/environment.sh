# Sourced with $here set to tests/integrations. sitecustomize.py has the switches that only Python can set.
root=$(readlink -f "$here/../..")
export PYTHONPATH="$here/offline:$root:$root/build/engines${PYTHONPATH:+:$PYTHONPATH}"
export PATH="$PATH:/usr/sbin:/sbin" OMP_NUM_THREADS=1
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_enable_metrics_collection=0
# Without these, Ray asks a cloud's metadata server what accelerator it has.
export TPU_ACCELERATOR_TYPE=v4-8 TPU_NAME=none TPU_WORKER_ID=0 TPU_TOPOLOGY=2x2x1
export RAY_worker_niceness=0 # or its actors starve beside a guest
