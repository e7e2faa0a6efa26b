"""The folders of LIBRDMAVERBS_DRIVER_PATH, and the providers in them."""

import os
import re
import warnings
from collections.abc import Sequence


def folders() -> list[str]:
    text = os.environ.get("LIBRDMAVERBS_DRIVER_PATH") or os.environ.get("OPENIB_DRIVER_PATH") or ""
    return [folder for folder in text.split(":") if folder]


def _providers() -> list[str]:
    """Of providers with the same file name, the first."""
    found: dict[str, str] = {}
    for folder in folders():
        for place in (folder, os.path.join(folder, "libibverbs")):  # the second is how rdma-core installs them
            try:
                files = sorted(os.listdir(place))
            except OSError:
                continue
            for file in files:
                if re.fullmatch(r"lib.+-rdmav\d+\.so", file):
                    found.setdefault(file, os.path.abspath(os.path.join(place, file)))
    return list(found.values())


def load_providers(libraries: Sequence[str]) -> None:
    """Loads the folders' providers into the first of `libraries` that opens.

    A provider registers as it loads, and libibverbs looks for its own only if a device is then left without one.
    Setting RDMAV_DRIVERS would work too, but child processes would inherit it.
    """
    providers = _providers()
    if not providers:
        return
    import ctypes  # late, to keep the import of the package short

    for library in libraries:  # first, or the dynamic linker would choose a libibverbs for the providers
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        break
    else:
        return  # the loader says why
    for provider in providers:
        try:
            ctypes.CDLL(provider)
        except OSError as error:
            warnings.warn(f"cannot load the RDMA provider {provider!r}: {str(error)!r}", RuntimeWarning, stacklevel=2)
