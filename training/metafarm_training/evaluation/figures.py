"""The plots of campaign reports, evaluations, comparisons and sweeps."""

import textwrap
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.special import ndtri

from metafarm.common.arrays import Real
from metafarm.plots import BLUE, GREY, INK, ORANGE, new_figure, spectral_axis
from metafarm.study import Study
from metafarm_training.models.intervals import interval

if TYPE_CHECKING:  # a sweep is drawn without importing torch
    from metafarm_training.data.examples import Examples
    from metafarm_training.models.surrogate import Surrogate

MAX_SPECTRA = 60  # in one plot; more could not be told apart
COSTS = {"rows": "simulations", "solver_cpu_seconds": "solver CPU seconds"}


def spectra(examples: Examples, output: str) -> Figure:
    """Draw one output of the first rows of a dataset."""
    figure, (axes,) = new_figure()
    values = examples.study.split(examples.take(slice(MAX_SPECTRA)).values)[output]
    x, order = spectral_axis(axes, examples.study, output)
    axes.plot(x, values[:, order].T, _style(x), color=BLUE, alpha=0.25, linewidth=0.8)
    axes.set_ylabel(output)
    return figure


def learning_curves(
    curves: Mapping[str, list[list[dict[str, Any]]]], output: str, costs: Collection[str] = COSTS
) -> Figure:
    """Draw the test error against each cost: seeds as thin lines, their geometric mean thick."""
    figure, panels = new_figure(len(costs))
    for axes, cost in zip(panels, costs, strict=True):
        for at, (name, seeds) in enumerate(curves.items()):
            lines = [[(e[cost], max(e["test_mse"], 1e-20)) for e in seed] for seed in seeds]
            for line in lines if len(lines) > 1 else ():
                axes.loglog(*np.transpose(line), color=f"C{at}", alpha=0.25, linewidth=0.7)
            shared = np.array([line[: min(map(len, lines))] for line in lines]) + 1e-20
            axes.loglog(*np.exp(np.log(shared).mean(axis=0)).T, "o-", color=f"C{at}", label=name)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel=COSTS[cost], ylabel=f"test MSE of {output}")
    panels[0].legend(frameon=False)
    return figure


def sampled(study: Study, rounds: list[dict[str, Any]]) -> Figure:
    """Draw each round's points over pairs of parameters. An array parameter shows its mean."""
    space = study.space
    pairs = list(combinations(space.parameters, 2))[:6] or [(next(iter(space.parameters)), "")]
    figure, panels = new_figure(len(pairs), columns=min(3, len(pairs)))
    for number, entry in enumerate(rounds, 1):
        points = np.reshape(entry["points"], (-1, space.size))
        columns = {name: points[:, at].mean(axis=1) for name, at in space.slices.items()}
        color = colormaps["viridis"](0.9 * (1 - number / len(rounds)))
        for axes, (x, y) in zip(panels, pairs, strict=True):
            heights = columns[y] if y else np.full(len(points), number)
            axes.plot(columns[x], heights, ".", color=color, markersize=4, label=f"round {number}")
            axes.set(xlabel=x, ylabel=y or "round")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def cases(
    study: Study, output: str, truth: Real, mean: Real, std: Real, titles: Mapping[int, str]
) -> Figure:
    """Draw the predicted and the simulated spectrum of each row whose index is in `titles`."""
    figure, panels = new_figure(len(titles))
    for axes, (row, title) in zip(panels, titles.items(), strict=True):
        x, order = spectral_axis(axes, study, output)
        _band(axes, study, output, x, mean[row, order], std[row, order])
        axes.plot(x, truth[row, order], _style(x), color=INK, linewidth=1, label="simulated")
        axes.set_title(textwrap.fill(title, 40), fontsize="medium")
    panels[0].set_ylabel(output)
    panels[0].legend(frameon=False, fontsize="small")
    return figure


def test_cases(surrogate: Surrogate, test: Examples, output: str) -> Figure:
    """Draw the best, the median and the worst predicted test spectrum."""
    arrays = (test.values, *surrogate.evaluate(test.points))
    truth, mean, std = (test.study.split(array)[output] for array in arrays)
    ranked = np.argsort(((mean - truth) ** 2).mean(axis=1))[[0, len(truth) // 2, -1]].tolist()
    titles = [f"{name} test point" for name in ("best", "median", "worst")]
    return cases(test.study, output, truth, mean, std, dict(zip(ranked, titles, strict=True)))


def histograms(errors: Mapping[str, Real], subject: str) -> Figure:
    """Draw the distribution of each kind of error over the test rows."""
    figure, panels = new_figure(len(errors))
    for axes, (name, values) in zip(panels, errors.items(), strict=True):
        values = np.maximum(values, 1e-16)
        axes.hist(values, np.geomspace(values.min() / 1.1, values.max() * 1.1, 30), color=BLUE)
        axes.axvline(values.mean(), color=ORANGE, label=f"mean {values.mean():.2e}")
        axes.set(xscale="log", xlabel=f"{name} of {subject}", ylabel="test rows")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend(frameon=False)
    return figure


def uncertainty(error: Real, std: Real) -> Figure:
    """Draw how often the predicted intervals hold the truth, and how they track the errors."""
    figure, (held, ranked) = new_figure(2)
    levels = np.linspace(0.02, 0.99, 40)
    ratios = np.sort(abs(error) / (std + 1e-12), axis=None)
    held.plot(levels, ratios.searchsorted(ndtri((1 + levels) / 2)) / len(ratios), color=BLUE)
    held.set(
        xlabel="probability of the predicted interval", ylabel="share of true values inside it"
    )
    stated, found = (np.sqrt((a**2).mean(axis=1)) + 1e-12 for a in (std, error))
    ranked.loglog(stated, found, ".", color=BLUE, alpha=0.6)
    ranked.set(xlabel="predicted standard deviation", ylabel="actual RMS error")
    for axes, ends in ((held, [0, 1]), (ranked, [stated.min(), stated.max()])):
        axes.plot(ends, ends, ":", color=GREY)
    # A log axis has too many labels, or none, where it spans about a decade or less.
    ranked.minorticks_off()
    ticks = np.geomspace(stated.min(), stated.max(), 4)
    ranked.set_xticks(ticks, [f"{tick:.2g}" for tick in ticks])
    return figure


def losses(histories: Mapping[str, list[dict[str, float]]]) -> Figure:
    """Draw each fit's training and validation loss against the epoch."""
    figure, panels = new_figure(len(histories))
    for axes, (name, history) in zip(panels, histories.items(), strict=True):
        ends = {entry["stage"]: entry["epoch"] for entry in history}
        epochs = [e["epoch"] + sum(v for k, v in ends.items() if k < e["stage"]) for e in history]
        for key, color in (("training", BLUE), ("validation", ORANGE)):
            axes.semilogy(epochs, [e[f"{key}_loss"] for e in history], color=color, label=key)
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="epoch", ylabel="loss")
    panels[0].legend(frameon=False)
    return figure


def design_curves(study: Study, design: dict[str, Any]) -> Figure:
    """Draw a design's predicted spectrum, each solver's spectrum, and any target."""
    figure, (axes,) = new_figure(width=9)
    x, order = spectral_axis(axes, study, design["output"])
    curves = {name: np.array(curve)[order] for name, curve in design["curves"].items()}
    std = np.array(design["std"])[order]
    _band(axes, study, design["output"], x, curves.pop("surrogate"), std)
    for (name, curve), color, dashes in zip(
        curves.items(), (INK, ORANGE, GREY), ("-", "--", ":"), strict=False
    ):
        label = f"{name}, {design['accuracy']}"
        axes.plot(x, curve, _style(x), color=color, linewidth=1.3, label=label)[0].set_linestyle(
            dashes
        )
    if design["target"]:
        axes.plot(x, np.array(design["target"], float)[order], color=GREY, label="target")
    axes.set_ylabel(design["output"])
    axes.legend(frameon=False)
    return figure


def _band(axes: Any, study: Study, output: str, x: Real, mean: Real, std: Real) -> None:
    axes.fill_between(x, *interval(study, output, mean, std), color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(x, mean, _style(x), color=BLUE, label="surrogate, with 90% interval")


def _style(x: np.ndarray) -> str:
    return ".-" if len(x) < 20 else "-"
