"""Keeps Ray and Dask from looking outside the machine. Every interpreter under ../run imports this as it starts."""

import functools
import sys
from importlib.machinery import PathFinder


def ray(module):
    module.init = functools.partial(module.init, _node_ip_address="127.0.0.1", include_dashboard=False)


def ray_node(module):
    module.Node.start_api_server = lambda *args, **kwargs: None  # it asks cloud metadata servers


def dask_utils(module):
    module._get_ip = lambda *args, **kwargs: "127.0.0.1"  # it routes toward a public address


OFFLINE_SWITCHES = {"ray": ray, "ray._private.node": ray_node, "distributed.utils": dask_utils}


class SwitchOnImport:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in OFFLINE_SWITCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_switch(module):
            execute(module)
            OFFLINE_SWITCHES[name](module)

        spec.loader.exec_module = execute_and_switch
        return spec


sys.meta_path.insert(0, SwitchOnImport)
