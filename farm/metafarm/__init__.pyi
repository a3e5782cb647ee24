# For editors and type checkers: `metafarm` has the public names of both packages.
from metafarm.public import *  # noqa: F403
from metafarm_training.public import *  # noqa: F403
