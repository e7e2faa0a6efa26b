"""Runs one job under QEMU and relays its output."""

import os
import platform
import select
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.guest import PATH, GuestError, GuestTimeoutError, NoGuestError, find_program
from tests.guest.image import Image

HERE = Path(__file__).resolve().parent
QEMU = ("qemu-system-x86_64", "qemu-system-x86")
BOOT_TIMEOUT = 300
BOOT_ATTEMPTS = 4
COVERED = ("/run", "/dev/shm")


@dataclass(frozen=True)
class Options:
    timeout: int  # seconds
    memory: int  # MiB
    cpus: int
    out: Path | None


def check_host() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise NoGuestError("it runs this machine's programs, which must be for Linux on x86-64")
    find_program(*QEMU)
    find_program("rdma", "iproute2")


def run(image: Image, command: str, options: Options) -> int:
    """Gives the command's exit status. The timeout counts from the end of the boot."""
    # A booting kernel patches its own code, and QEMU now and then runs a stale copy on the other
    # CPU, which panics. The command has not begun by then, so it is safe to start over.
    for _ in range(BOOT_ATTEMPTS - 1):
        try:
            return boot(image, command, options)
        except NoGuestError:
            print("guest: the boot failed; trying again", file=sys.stderr)
    return boot(image, command, options)


def boot(image: Image, command: str, options: Options) -> int:
    with tempfile.TemporaryDirectory(prefix="pyverbs-guest-") as folder:
        job = Path(folder)
        write_job(job, command, image.driver)
        with (job / "qemu").open("wb") as complaints:
            qemu = subprocess.Popen(
                qemu_command(image, job, options),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
            )
        with qemu:
            try:
                ended = relay(qemu, job / "started", options.timeout)
            finally:
                qemu.kill()

        if (job / "status").exists() and (status := (job / "status").read_text()):
            return int(status)
        if not (job / "started").exists():
            how = "it stopped" if ended else f"it took over {BOOT_TIMEOUT} s"
            raise NoGuestError(f"{how} before {image.driver}0 was up\n{last_words(job)}")
        if not ended:
            raise GuestTimeoutError(f"the command was stopped after {options.timeout} s\n{last_words(job)}")
        raise GuestError(f"it died under the command\n{last_words(job)}")


def write_job(job: Path, command: str, driver: str) -> None:
    variables = f"export PATH={shlex.quote(PATH)}\ndirectory={shlex.quote(os.getcwd())}\ndriver={driver}\n"
    needed = sorted({HERE.parents[1], Path.cwd()})
    covered = [path for path in needed if any(Path(top) in path.parents for top in COVERED)]
    files = {
        "command": command + "\n",
        "main": variables + (HERE / "job.sh").read_text(),
        "uncover": "".join(f"{path}\n" for path in covered),
    }
    for name, text in files.items():
        (job / name).write_bytes(os.fsencode(text))
    (job / "out").mkdir()


def qemu_command(image: Image, job: Path, options: Options) -> list[str]:
    def escape(path: Path) -> str:
        return str(path.absolute()).replace(",", ",,")

    def share(tag: str, path: Path, extra: str = "") -> list[str]:
        return [
            *("-fsdev", f"local,id={tag},path={escape(path)},security_model=none{extra}"),
            *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"),
        ]

    return [
        find_program(*QEMU),
        # Emulated, because on nested hosts /dev/kvm opens and then guests fault.
        *("-accel", "tcg,thread=multi", "-cpu", "max", "-smp", str(options.cpus), "-m", str(options.memory)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
        *("-kernel", str(image.kernel), "-initrd", str(image.initramfs)),
        # The timer check fails at random on a busy host.
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"),
        *("-chardev", f"file,id=console,path={escape(job / 'console')}"),
        *("-serial", "chardev:console", "-serial", "stdio"),
        *share("host", Path("/"), ",readonly=on,multidevs=remap"),
        *share("job", job),
        *share("out", options.out or job / "out"),
    ]


def relay(qemu: "subprocess.Popen[bytes]", started: Path, timeout: int) -> bool:
    """Copies the guest's output to ours. Gives whether QEMU ended in time."""
    assert qemu.stdout is not None
    deadline, booting = time.monotonic() + BOOT_TIMEOUT, True
    while time.monotonic() < deadline:
        if booting and started.exists():
            deadline, booting = time.monotonic() + timeout, False
        if select.select([qemu.stdout], [], [], 0.2)[0]:
            data = os.read(qemu.stdout.fileno(), 65536)
            if not data:
                return True
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return False


def last_words(job: Path) -> str:
    logs = [path for path in (job / "console", job / "qemu") if path.exists()]
    lines = "".join(path.read_text(errors="replace") for path in logs).splitlines()
    return "\n".join(f"  {line}" for line in lines[-40:])
