"""Builds the module of soft-iWARP, which Debian's kernels do not ship, from the matching source package."""

import os
import shutil
from pathlib import Path

from tests.guest import NoGuestError, find_program
from tests.guest.kernel import Archive, call, series_of


def build(archive: Archive, release: str, tree: Path) -> None:
    """Adds siw.ko to the modules in `tree`. Installs nothing."""
    series, version = series_of(release), release.removesuffix("-amd64")
    source = f"linux-source-{series}"
    kbuild = f"linux-kbuild-{version if f'linux-kbuild-{version}' in archive.packages else series}"
    wanted = [source, kbuild, f"linux-headers-{release}", f"linux-headers-{version}-common"]
    if missing := [name for name in wanted if name not in archive.packages]:
        raise NoGuestError(f"soft-iWARP is built from Debian's packages, and apt offers no {', '.join(missing)}")

    root = archive.work / "siw"
    archive.extract(wanted, root)
    driver = f"{source}/drivers/infiniband/sw/siw"
    call(find_program("tar", "tar"), "--extract", "--file", f"usr/src/{source}.tar.xz", driver, cwd=root)
    headers = root / f"usr/src/linux-headers-{release}"
    makefile = headers / "Makefile"  # which includes the common one by its installed path
    makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {root}/usr/src/"))
    options = [f"M={root / driver}", "CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    # With none of the flags of a make that runs us.
    make = [find_program("env", "coreutils"), "--unset=MAKEFLAGS", find_program("make", "make")]
    call(*make, f"--jobs={os.cpu_count()}", f"--directory={headers}", *options, "modules")
    call(find_program("strip", "binutils"), "--strip-debug", root / driver / "siw.ko")
    shutil.copy(root / driver / "siw.ko", tree / f"lib/modules/{release}/kernel")
