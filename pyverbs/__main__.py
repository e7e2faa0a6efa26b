"""`python -m pyverbs` is the `pyverbs` command."""

import sys

from pyverbs.cli import main

if __name__ == "__main__":
    sys.exit(main())
