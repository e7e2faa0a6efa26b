#!/bin/busybox sh
# The guest's first process: puts the host's files under /guest and runs the job there.
/bin/busybox --install -s /bin
trap 'sync; poweroff -f' EXIT
set -e

share() { mkdir -p "$2" && mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000$3" "$1" "$2"; }
fresh() { mkdir -p "$2" && mount -t "$1" "$1" "$2"; }

fresh devtmpfs /dev
fresh proc /proc
for module in /modules/*; do
    # Some are alternatives for other CPUs. One that matters shows below, when it is missed.
    insmod "$module" || true
done

share host /host ,ro,cache=loose
mkdir /guest
mount --bind /host /guest
fresh proc /guest/proc
fresh sysfs /guest/sys
fresh devtmpfs /guest/dev
fresh devpts /guest/dev/pts
fresh tmpfs /guest/dev/shm
fresh tmpfs /guest/run
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin
ln -s fd/1 /guest/dev/stdout
ln -s fd/2 /guest/dev/stderr
mkdir -m 1777 /guest/run/tmp
share job /guest/run/job
share out /guest/run/out

# Folders of the host that the mounts above have covered, and that the job needs.
while IFS= read -r folder; do
    mkdir -p "/guest$folder"
    mount --bind "/host$folder" "/guest$folder"
done </guest/run/job/uncover

exec 3>/dev/ttyS1
stty -F /dev/ttyS1 raw
chroot /guest /bin/bash /run/job/main </dev/null
stty -F /dev/ttyS1 raw # returns once the serial line has drained
