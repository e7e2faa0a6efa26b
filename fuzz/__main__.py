"""python -m fuzz TARGET --seconds N: coverage-guided fuzzing with atheris. Exits with 0 if nothing was found."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from fuzz import TARGETS

MAX_INPUT = 2048


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="Fuzz one target until it fails or time is up.")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60, help="(default: 60)")
    parser.add_argument(
        "--out", type=Path, default=Path("build/fuzz"), help="keeps the corpus and what fails (default: build/fuzz)"
    )
    args = parser.parse_args()
    if args.seconds < 1:  # libFuzzer takes 0 for "for ever"
        parser.error("--seconds must be at least 1")
    try:
        import atheris
    except ImportError as error:
        sys.exit(f"cannot import atheris ({error}); run `pip install atheris`")

    os.environ["PYVERBS_BACKEND"] = "shm"
    with atheris.instrument_imports(include=["pyverbs", "fuzz"], enable_loader_override=False):
        target = importlib.import_module(f"fuzz.{args.target}")
    corpus = args.out / args.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": args.seconds,
        "max_len": MAX_INPUT,
        "len_control": 20,  # long scripts sooner than by default
        "timeout": 60,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    atheris.Setup([sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in options.items())], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
