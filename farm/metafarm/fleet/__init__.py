"""Runs jobs on Ray.

`cluster` starts or joins a cluster. `pool` starts as many `worker` actors as `demand` asks for, and
`dispatch` feeds them from the `backlog`, with time-outs and retries.
"""

from metafarm.fleet.cluster import connect
from metafarm.fleet.dispatch import Fleet

__all__ = ["Fleet", "connect"]
