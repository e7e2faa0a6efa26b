# Runs in the guest, among the host's files, after the variables that machine.py puts first.
# Descriptor 3 is the serial line to the host's stdout; 1 and 2 are the console.
# shellcheck disable=SC2154
set -e
export HOME=/run/tmp TMPDIR=/run/tmp OUT=/run/out LANG=C.UTF-8
export PYTHONDONTWRITEBYTECODE=1
ulimit -l unlimited
ip link set lo up
ip link add d0 type dummy
ip address add 192.0.2.1/24 dev d0
ip link set d0 up
rdma link add "${driver}0" type "$driver" netdev d0
cd "$directory"
: >/run/job/started

set +e
# Through a pipe, so that programs see no terminal and write plain text.
mkfifo /run/output
cat /run/output >&3 &
relay=$!
# In the foreground: a background command would inherit an ignored SIGINT.
setsid --wait bash -c 'echo $$ >/run/leader; exec bash /run/job/command' >/run/output 2>&1 3>&-
echo $? >/run/job/status

# What the command left running would hold the pipe open.
kill -KILL -- "-$(cat /run/leader)" 2>/dev/null
timeout 10 tail --pid=$relay --sleep-interval=0.05 -f /dev/null
exit 0
