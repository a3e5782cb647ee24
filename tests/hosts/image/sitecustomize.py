"""Keeps every Python on a test host to the test hosts' own addresses."""

import os
import sys
from importlib.machinery import PathFinder


class ProbeTheSwitch:
    """Ray finds its own address by asking for the route to a public DNS server.

    Here it asks for the route to the switch, which leads through the same interface.
    """

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(module):
            execute(module)
            probe, switch = module.node_ip_address_from_perspective, os.environ["TEST_SWITCH"]
            module.node_ip_address_from_perspective = lambda to=None: probe(to or f"{switch}:53")

        spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, ProbeTheSwitch)
