"""The software device. Its C sources are in the folders here, and the libraries built from them in `lib`."""

import os

__all__ = ["DEVICE", "FOLDER", "LIBRARY"]

DEVICE = "shm0"
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib")
LIBRARY = os.path.join(FOLDER, "libpyverbs_shm.so")
