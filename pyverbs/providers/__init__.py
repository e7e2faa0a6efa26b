"""The place of the vendors' own verbs, which this package does not bind."""


def _not_bound(module: str) -> ImportError:
    return ImportError(
        f"{module} is out of the scope of pyverbs-ng, which binds only the vendor-neutral verbs; those work on this "
        "vendor's adapters without it. For the vendor's own verbs use rdma-core's pyverbs (`apt install "
        "python3-pyverbs` or `dnf install python3-pyverbs`), in an environment without pyverbs-ng",
        name=module,
    )
