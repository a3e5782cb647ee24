"""A Ray Train backend that leaves the process group to the training function.

Train's controller loads this module. It imports no torch, which would hold up the workers' start.
"""

from dataclasses import dataclass

from ray.train.backend import Backend, BackendConfig


class _NoGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class OwnGroup(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroup
