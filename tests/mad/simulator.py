"""A simulated InfiniBand fabric: ibsim, and opensm if wanted. Only programs started through it can see the fabric."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[2]
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", os.path.dirname(sys.executable)])
# A small fabric. opensm gives out the LIDs h1 1, s1 2, s2 3, h2 4 and 5, h3 6.
NODES = {"h1": ("Hca", 1), "h2": ("Hca", 2), "h3": ("Hca", 1), "s1": ("Switch", 8), "s2": ("Switch", 8)}
LINKS = [
    ("s1", 1, "h1", 1, "4xQDR"),
    ("s1", 2, "h2", 1, "1xDDR"),
    ("s1", 3, "s2", 3, "4xHDR"),
    ("s1", 4, "s2", 4, "8xSDR"),
    ("s2", 1, "h3", 1, "12xFDR"),
    ("s2", 2, "h2", 2, "2xEDR"),
]


def program(name):
    found = shutil.which(name, path=SEARCH_PATH)
    if found is None:
        raise RuntimeError(f"{name} is not installed; run `tools/packages.sh mad`")
    return found


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def netlist(nodes, links):
    """ibsim's input. `nodes` is {name: (kind, ports)}; a link is (name, port, name, port, rate)."""
    ends = {name: [] for name in nodes}
    for one, one_port, other, other_port, rate in links:
        ends[one].append(f'[{one_port}] "{other}"[{other_port}] # "" lid 0 {rate}\n')
        ends[other].append(f'[{other_port}] "{one}"[{one_port}] # "" lid 0 {rate}\n')
    return "\n".join(f'{kind} {ports} "{name}"\n{"".join(ends[name])}' for name, (kind, ports) in nodes.items())


def fat_tree(leaves, hosts_per_leaf, spines, uplinks):
    """The nodes and links of a two-level tree, for netlist()."""
    nodes, links, used = {}, [], [0] * spines
    for leaf in range(leaves):
        for host in range(hosts_per_leaf):
            nodes[f"h{leaf}-{host}"] = "Hca", 1
            links.append((f"leaf{leaf}", host + 1, f"h{leaf}-{host}", 1, "4xEDR"))
        nodes[f"leaf{leaf}"] = "Switch", hosts_per_leaf + uplinks
        for uplink in range(uplinks):
            spine = (leaf * (uplinks - 1) + uplink) % spines
            used[spine] += 1
            links.append((f"leaf{leaf}", hosts_per_leaf + uplink + 1, f"spine{spine}", used[spine], "4xEDR"))
    return nodes | {f"spine{spine}": ("Switch", count) for spine, count in enumerate(used)}, links


def report_of(done):
    assert done.stdout.startswith("{"), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (report["status"] != "healthy"), done.stderr
    assert bool(report["findings"]) == (report["status"] == "findings")
    return report


class Simulator:
    """Programs attach to the first node of `net`, which is the text or the bytes of ibsim's input."""

    def __init__(self, folder, net, subnet_manager=False):
        self.folder, self._log, self._processes = folder, folder / "ibsim.log", []
        (folder / "fabric.net").write_bytes(net if isinstance(net, bytes) else net.encode())
        self.env = os.environ | {
            "IBSIM_SOCKNAME": f"pyverbs-{uuid.uuid4().hex[:12]}",
            "OSM_CACHE_DIR": str(folder),
            "OSM_TMP_DIR": str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        }
        try:
            sizes = ["-N", "8000", "-S", "512", "-P", "40000"] if len(net) > 50_000 else []
            self._ibsim = self._start([program("ibsim"), "-s", *sizes, "fabric.net"], self._log)
            self._wait_for_prompt(1)
            if subnet_manager:
                self.start_subnet_manager()
        except BaseException:
            self.close()
            raise

    def start_subnet_manager(self, *options, host=None, seconds=60):
        log = self.folder / f"opensm-{uuid.uuid4().hex[:8]}.log"
        command = self.command("opensm", "-f", log, "-d", "2", *options)
        self._start(["env", f"SIM_HOST={host}", *command] if host else command, log.with_suffix(".out"))
        wait_until(lambda: "SUBNET UP" in self._read(log), "opensm to bring the subnet up", seconds)

    def _start(self, command, log):
        command = [program("setpriv"), "--pdeathsig", "KILL", *command]  # so that a crashed run leaves nothing behind
        with log.open("wb") as output:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "bufsize": 0}
            self._processes.append(subprocess.Popen(command, cwd=self.folder, env=self.env, **streams))
        return self._processes[-1]

    def _read(self, log):
        if any(process.poll() is not None for process in self._processes):
            raise RuntimeError(f"the simulation ended: {self._log.read_text(errors='replace')[-2000:]}")
        return log.read_text(errors="replace") if log.exists() else ""

    def _prompts(self):
        return len(re.findall(r"sim\+?> ", self._read(self._log)))

    def _wait_for_prompt(self, count):
        wait_until(lambda: self._prompts() >= count, "ibsim's prompt")

    def tell(self, line):
        """Runs a command of ibsim's console."""
        before = self._prompts()
        self._ibsim.stdin.write(line.encode() + b"\n")
        self._wait_for_prompt(before + 1)

    def stop_subnet_manager(self):
        """Freezes the LIDs and the routes as they are."""
        with self._processes.pop(1) as opensm:
            opensm.kill()

    def command(self, name, *arguments):
        start = [sys.executable, "-m", "pyverbs"] if name == "pyverbs" else [program(name)]
        return [program("ibsim-run"), *start, *map(str, arguments)]

    def run(self, name, *arguments, timeout=60):
        """Runs an InfiniBand tool, or "pyverbs", on the fabric."""
        options = {"cwd": self.folder, "env": self.env, "timeout": timeout, "stdin": subprocess.DEVNULL}
        done = subprocess.run(self.command(name, *arguments), capture_output=True, check=False, **options)
        done.stdout = done.stdout.decode(errors="backslashreplace")
        done.stderr = re.sub(r"(?m)^ibwarn: \[\d+\] sim_connect: .*\n", "", done.stderr.decode(errors="replace"))
        return done

    def output(self, name, *arguments):
        done = self.run(name, *arguments)
        assert done.returncode == 0, f"{done.args}\n{done.stdout}{done.stderr}"
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.output("pyverbs", "mad", *arguments, "--json"))

    def python(self, source):
        return self.output(sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source))

    def check(self, *options):
        """The report of `pyverbs mad check`, whose exit status must agree with it."""
        return report_of(self.run("pyverbs", "mad", "check", "--json", *options))

    def check_twice(self, meanwhile, *options):
        """check(), with an interval that lasts just as long as ibsim takes over the commands in `meanwhile`."""
        source = (
            "import sys, time; from pyverbs.cli import main;"
            "time.sleep = lambda seconds: (print('waiting', flush=True), input()); sys.exit(main())"
        )
        command = self.command(sys.executable, "-c", source, "mad", "check", "--json", "--interval", 1, *options)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes) as process:
            assert process.stdout.readline() == "waiting\n", process.stderr.read()
            for line in meanwhile:
                self.tell(line)
            streams = process.communicate("\n", timeout=60)
        return report_of(subprocess.CompletedProcess(command, process.returncode, *streams))

    def rewriting(self, rewrite, *arguments):
        """Runs `pyverbs mad` while rewrite(header, attribute, lid), given as source, changes each response."""
        source = textwrap.dedent("""
            import sys
            from pyverbs import mad
            from pyverbs.cli import main
            from pyverbs.mad.transport.libumad import UmadFile

            def receive(self, timeout_ms, real=UmadFile.receive):
                if arrival := real(self, timeout_ms):
                    header, attributes, _ = mad.decode(arrival[1])
                    if isinstance(attributes[0], mad.PortCountersExtended):  # ibsim leaves rubbish after it
                        attributes = [mad.AdditionalPortCounters.from_bytes(bytes(attributes[0])[:72] + bytes(112))]
                    rewrite(header, attributes[0], self.source().lid)
                    arrival[1][: header.SIZE] = bytes(header)
                    arrival[1][64 : 64 + attributes[0].SIZE] = bytes(attributes[0])
                return arrival

            UmadFile.receive = receive
            sys.exit(main())
        """)
        return self.run(sys.executable, "-c", textwrap.dedent(rewrite) + source, "mad", *arguments)

    def close(self):
        while self._processes:
            with self._processes.pop() as process:
                process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
