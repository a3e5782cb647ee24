"""One pass over a large array, against predicting it window by window, on one core.

python benchmarks/surface.py [SIZE]

The windowed times are taken on a part of the array and scaled up: every window costs the same.
"""

import sys
import time

import numpy as np
import torch

from common import HERE, header, row
from metafarm import load_model
from metafarm.study.sampling import sample
from metafarm_training.design.arrays.descent import predicted
from metafarm_training.networks.sites import wrapped
from metafarm_training.recipes.recipe import load_recipe


def seconds(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


@torch.no_grad()
def by_windows(network, sites):
    windows = wrapped(torch.tensor(sites[None]).float(), 4).unfold(1, 9, 1).unfold(2, 9, 1)
    for part in windows.flatten(0, 2).permute(0, 2, 3, 1).split(128):
        for member in range(network.members):
            network.fields(part, "x", member)[..., 4, 4]


if __name__ == "__main__":
    torch.set_num_threads(1)
    size = int(sys.argv[1]) if sys.argv[1:] else 1000
    header("study", "one pass, s", "its own windows, s", "ratio", "the paper's network, s", "ratio")
    for name in ("macrocell-diameter", "macrocell-position"):
        ours = load_model(HERE.parent / "gallery" / name / "model").network
        paper = load_recipe("macrocell", ours.study).build(ours.study).eval()
        cells = sample(ours.site.space, 4096, "random")
        sites = cells[np.random.default_rng(0).integers(len(cells), size=(size, size))]
        times = []
        for function, network, side in (
            (lambda n, s: predicted(n, s, "x"), ours, size),
            (by_windows, ours, 48),
            (lambda n, s: predicted(n, s, "x"), paper, 96),
        ):
            function(network, sites[:32, :32])
            times.append(seconds(function, network, sites[:side, :side]) * (size / side) ** 2)
        row(name, times[0], times[1], times[1] / times[0], times[2], times[2] / times[0])
