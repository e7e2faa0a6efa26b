"""Fetches a distribution kernel with apt and unpacks it, without installing it or being root."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tests.guest import NoGuestError, find_program

PREFERRED = "6.12"
# The general-purpose flavours of Debian and Ubuntu: the cloud ones lack 9p or soft-RoCE.
IMAGE = re.compile(r"linux-image-(\d+\.\d+\.\d+(?:[-+][\w.+~]+)?-(?:amd64|generic))")
PARTS = ("linux-image", "linux-binary", "linux-modules", "linux-modules-extra")


def numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def series_of(release: str) -> str:
    return ".".join(release.split(".")[:2])


def choose_release(packages: Iterable[str], series: str | None) -> str:
    """The newest release of `series`; without one, of PREFERRED, or else the newest of all."""
    releases = [match[1] for match in map(IMAGE.fullmatch, packages) if match]
    if not releases:
        raise NoGuestError("apt offers no kernel")
    wanted = [release for release in releases if series_of(release) == (series or PREFERRED)]
    if series and not wanted:
        offered = ", ".join(sorted(set(map(series_of, releases)), key=numbers))
        raise NoGuestError(f"apt offers no kernel {series}, only {offered}")
    return max(wanted or releases, key=numbers)


def call(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    result = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, check=False)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise NoGuestError(f"{Path(command[0]).name} failed: {reason}")
    return result.stdout


class Archive:
    """The kernel packages that apt offers. Its lists are our own: only root can refresh the system's."""

    def __init__(self, work: Path) -> None:
        (work / "lists/partial").mkdir(parents=True)
        private = [
            f"-oDir::State::Lists={work / 'lists'}",
            f"-oDir::Cache={work}",
            "-oDir::State::status=/dev/null",
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=3",
        ]
        self.work, self._apt_get = work, [find_program("apt-get", "apt"), *private, "-q"]
        # One broken repository fails the update, though the others may well have a kernel.
        update = subprocess.run([*self._apt_get, "update"], capture_output=True, text=True, check=False)
        self.packages = call(find_program("apt-cache", "apt"), *private, "pkgnames", "linux-").decode().split()
        if not self.packages:
            raise NoGuestError(f"apt lists no kernel packages\n{update.stderr.strip()}")

    def extract(self, packages: list[str], tree: Path) -> None:
        call(*self._apt_get, "download", *packages, cwd=self.work)
        for package in self.work.glob("*.deb"):
            call(find_program("dpkg-deb", "dpkg"), "--extract", package, tree)
            package.unlink()


def unpack(archive: Archive, series: str | None) -> tuple[str, Path]:
    """Gives the kernel's release and a folder that holds its boot/ and lib/modules/."""
    release, tree = choose_release(archive.packages, series), archive.work / "tree"
    archive.extract([name for part in PARTS if (name := f"{part}-{release}") in archive.packages], tree)
    if not (tree / "lib").exists():
        (tree / "lib").symlink_to("usr/lib")
    elif not (tree / "usr/lib").exists():  # kmod looks in one or the other, by its version
        (tree / "usr").mkdir(exist_ok=True)
        (tree / "usr/lib").symlink_to("../lib")
    return release, tree
