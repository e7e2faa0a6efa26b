"""Times one job on a simulated fabric, and prints seconds. Each has a process, which ibsim's shim must be loaded in."""

import ctypes
import sys
from time import perf_counter

from pyverbs import mad


def sweep(nodes):
    start = perf_counter()
    with mad.Fabric() as fabric:
        topology = mad.discover(fabric)
    taken = perf_counter() - start
    assert topology.complete and len(topology.nodes) == nodes
    return taken


def each(call, count):
    assert call()
    start = perf_counter()
    for _ in range(count):
        call()
    return (perf_counter() - start) / count


def get(count):
    with mad.Fabric() as fabric:
        return each(lambda: fabric.get(mad.NodeInfo), count)


def request(count):
    with mad.Fabric() as fabric:
        agent = fabric.agent(mad.QPType.SMI)
        return each(lambda: agent.request(fabric.smp(mad.NodeInfo)), count)


def libibmad(count):
    """The C library's own call, with the cost of one ctypes call on top."""
    library = ctypes.CDLL("libibmad.so.5")
    library.mad_rpc_open_port.restype = library.smp_query_via.restype = ctypes.c_void_p
    port = ctypes.c_void_p(library.mad_rpc_open_port(None, 0, (ctypes.c_int * 2)(0x01, 0x81), 2))
    data, here = ctypes.create_string_buffer(256), ctypes.create_string_buffer(256)
    return each(lambda: library.smp_query_via(data, here, mad.NodeInfo.ATTRIBUTE_ID, 0, 0, port), count)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](int(sys.argv[2])))
