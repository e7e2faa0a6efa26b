"""Builds and caches what QEMU boots: a kernel, and an initramfs of busybox and modules."""

import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.guest import NoGuestError, find_program, kernel, siw
from tests.guest.kernel import call

INIT = Path(__file__).with_name("init.sh")
MODULES = [
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "dummy",
    "veth",
    "sch_netem",
    "ib_uverbs",
    "rdma_ucm",
    "ib_umad",
]
# Each driver's module, and the checksum that it needs without declaring so, where that is a module.
DRIVERS = {"rxe": ("rdma_rxe", "crc32_generic"), "siw": ("siw", "crc32c_generic")}
DECOMPRESSORS = {".xz": ("xz", "xz-utils"), ".zst": ("zstd", "zstd")}


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path
    driver: str


def prepare(series: str | None, driver: str) -> Image:
    """Gives the cached image, which is built on first use and again when its recipe changes."""
    modules = " ".join([*MODULES, DRIVERS[driver][0]])
    recipe = hashlib.sha256(INIT.read_bytes() + modules.encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    cache /= "pyverbs-guest"
    folder = cache / f"{series or 'default'}-{recipe}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                print(f"guest: fetching a kernel, once, into {cache}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=cache) as work:
                    build(series, driver, Path(work)).rename(folder)
    except OSError as error:
        raise NoGuestError(f"cannot build its image: {error}") from error
    return Image(folder / "vmlinuz", folder / "initramfs", driver)


def build(series: str | None, driver: str, work: Path) -> Path:
    busybox, cpio = static_busybox(), find_program("cpio", "cpio")
    packages = kernel.Archive(work)
    release, tree = kernel.unpack(packages, series)
    if driver == "siw" and not any(tree.glob("lib/modules/*/kernel/drivers/infiniband/sw/siw")):
        siw.build(packages, release, tree)
    built, root = work / "image", work / "initramfs"
    for folder in (built, root / "bin", root / "modules"):
        folder.mkdir(parents=True)

    shutil.copy(busybox, root / "bin/busybox")
    shutil.copy(INIT, root / "init")
    (root / "init").chmod(0o755)
    for place, module in enumerate(modules_in_order(release, tree, driver)):
        name = module.name.partition(".")[0]
        (root / f"modules/{place:03}-{name}.ko").write_bytes(read_module(module))
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = call(cpio, "--create", "--format=newc", "--owner=0:0", cwd=root, stdin=names.encode())
    (built / "initramfs").write_bytes(archive)
    shutil.copyfile(tree / f"boot/vmlinuz-{release}", built / "vmlinuz")
    return built


def static_busybox() -> str:
    path = find_program("busybox", "busybox-static")
    if b"/ld-linux" in Path(path).read_bytes()[:4096]:  # a dynamic program names its loader there
        raise NoGuestError(f"{path} is linked dynamically; install the package busybox-static")
    return path


def modules_in_order(release: str, tree: Path, driver: str) -> list[Path]:
    """The files of MODULES and the driver, each after those that it depends on. Built-in modules have none."""
    call(find_program("depmod", "kmod"), "--basedir", tree, release)
    module, checksum = DRIVERS[driver]
    crc = [checksum] if any(tree.glob(f"lib/modules/*/kernel/crypto/{checksum}.ko*")) else []
    modprobe = [find_program("modprobe", "kmod"), "--config=/dev/null", "--show-depends", "--all"]
    plan = call(*modprobe, f"--dirname={tree}", f"--set-version={release}", *crc, *MODULES, module)
    steps = [line.strip().partition(" ") for line in os.fsdecode(plan).splitlines()]
    return list(dict.fromkeys(Path(path) for action, _, path in steps if action == "insmod"))


def read_module(path: Path) -> bytes:
    if path.suffix not in DECOMPRESSORS:
        return path.read_bytes()
    return call(find_program(*DECOMPRESSORS[path.suffix]), "--decompress", "--stdout", path)
