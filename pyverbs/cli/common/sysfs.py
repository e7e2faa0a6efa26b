"""Where the kernel describes its devices."""

import os
from pathlib import Path


def sysfs(*parts: str) -> Path:
    return Path(os.environ.get("SYSFS_PATH", "/sys"), *parts)  # the variable that libibverbs obeys
