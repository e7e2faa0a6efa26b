"""Prints the microseconds that a large tensor takes from one Ray actor to another, by each transport."""

import json
import sys
import time

import ray
import torch

import pyverbs.integrations.ray

pyverbs.integrations.ray.register()

TENSOR_BYTES = 64 << 20


@ray.remote
class Actor:
    def __init__(self):
        self.tensor = torch.arange(TENSOR_BYTES // 8)

    def by_object_store(self):
        return self.tensor

    @ray.method(tensor_transport="pyverbs")
    def by_pyverbs(self):
        return self.tensor

    def last(self, tensor):
        return int(tensor[-1])


def race(rounds):
    ray.init(num_cpus=2, object_store_memory=8 * TENSOR_BYTES)
    sender, receiver = Actor.remote(), Actor.remote()
    # The object store goes first: once a transport has been used, Ray pickles an actor's other tensors more slowly.
    methods = {"object store": sender.by_object_store, "pyverbs": sender.by_pyverbs}
    figures = {name: [] for name in methods}
    for name, method in methods.items():
        for _ in range(1 + rounds):
            start = time.perf_counter()
            assert ray.get(receiver.last.remote(method.remote())) == TENSOR_BYTES // 8 - 1
            figures[name].append((time.perf_counter() - start) * 1e6)
    print(json.dumps({name: times[1:] for name, times in figures.items()}))
    ray.shutdown()


if __name__ == "__main__":
    race(int(sys.argv[1]))
