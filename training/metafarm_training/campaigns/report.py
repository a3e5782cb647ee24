"""Writes a campaign's report, which is one self-contained HTML file, and its summary."""

import base64
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from metafarm.common.storage import Folder, as_json
from metafarm.dataset import open_dataset
from metafarm.errors import InputError
from metafarm.formats.campaign import REPORT, SUMMARY, SUMMARY_VERSION, Record
from metafarm.formats.design import DESIGN, DESIGN_FORMAT
from metafarm.plots import cell_figure, png
from metafarm.run.dataset_error import large_error
from metafarm.run.summary import datasets_in, summarise
from metafarm.study import Study
from metafarm_training.campaigns.rounds import unseen_test_rows
from metafarm_training.data.examples import open_examples
from metafarm_training.evaluation import figures
from metafarm_training.models.loading import load_surrogate


def write_report(folder: Folder) -> None:
    """Write `report.html` and `summary.json` from what is in a campaign's folder."""
    record, surrogate = Record.load(folder), load_surrogate(folder)
    study, output = surrogate.study, surrogate.study.main_output
    training, test = open_examples(folder / "dataset"), unseen_test_rows(folder, surrogate)
    curve = record.curve(output)
    design = DESIGN_FORMAT.read(folder) if folder.has(DESIGN) else None
    # A design that was chosen with an earlier model is left out of this model's report.
    design = design if design and design["model"] == surrogate.provenance["job"] else None
    scene = study.scene(**design["parameters"]) if design else study.scene(training.points[0])
    pictures = {
        "cell": cell_figure(scene, study.spec.unit),
        "spectra": figures.spectra(training, output),
        "sampled": figures.sampled(study, record.finished),
    }
    if len(test.points):
        test = test.keeping(list(study.outputs))
        truth, mean, std = map(study.split, (test.values, *surrogate.evaluate(test.points)))
        pictures["uncertainty"] = figures.uncertainty(mean[output] - truth[output], std[output])
        pictures["learning"] = figures.learning_curves({record.strategy: [curve]}, output)
        pictures["test"] = figures.test_cases(surrogate, test, output)
    if design:
        pictures["design"] = figures.design_curves(study, dict(design))
    costs = {p.uri.removeprefix(f"{folder}/"): summarise(p) for p in datasets_in(folder)}
    summary = {"strategy": record.strategy, "seed": record.seed, "rounds": curve}
    summary["points"] = [entry["points"] for entry in record.finished]
    summary["cpu_seconds"] = {name: cost.cpu_seconds for name, cost in costs.items()}
    error = costs["dataset"].error
    summary["data_error"] = error and error.summary()
    facts = {"solver": surrogate.header.solver, "record": record, "design": design, "costs": costs}
    facts |= {"last": record.finished[-1], "test_rows": len(test)}
    facts["warning"] = error and large_error(error, open_dataset(folder / "dataset"))
    _write(folder, "campaign", study, output, summary, pictures, **facts)


def write_comparison(folder: Folder, study: Study, campaigns: list[Folder]) -> dict[str, Any]:
    """Write one report on campaigns of several strategies and seeds, and return its summary."""
    curves: dict[str, list[list[dict[str, Any]]]] = {}
    output = load_surrogate(campaigns[0]).study.main_output
    for record in map(Record.load, campaigns):
        if not all(entry["test"] for entry in record.finished):
            raise InputError(
                f"The campaigns in {folder} cannot be compared, as no test structure is both "
                "converged and new to their models. Give --test a dataset of other structures."
            )
        curves.setdefault(record.strategy, []).append(record.curve(output))
    summary = {"strategies": compare_curves(curves), "curves": curves}
    pictures = {"learning": figures.learning_curves(curves, output)}
    names = [place.uri.rpartition("/")[2] for place in campaigns]
    return _write(folder, "comparison", study, output, summary, pictures, names=names)


def compare_curves(curves: dict[str, list[list[dict[str, Any]]]]) -> dict[str, dict[str, Any]]:
    """Summarise learning curves, which are given by strategy, then seed, then round.

    Each strategy gets its last test error. If one of them is `sobol`, each also gets the cost at
    which it reached Sobol's last error, as a share of Sobol's cost, or None if it never did.
    """
    finals = {name: [seed[-1]["test_mse"] for seed in seeds] for name, seeds in curves.items()}
    found: dict[str, dict[str, Any]] = {
        name: {"test_mse": _geometric_mean(errors), "lowest": min(errors), "highest": max(errors)}
        for name, errors in finals.items()
    }
    for name, seeds in curves.items() if "sobol" in curves else ():
        for cost in ("rows", "solver_cpu_seconds"):
            rounds = list(zip(*seeds, strict=False))
            x, y = (
                np.log([_geometric_mean([e[key] for e in r]) for r in rounds])
                for key in (cost, "test_mse")
            )
            goal, y = np.log(found["sobol"]["test_mse"]), np.minimum.accumulate(y)
            needed = float(np.exp(np.interp(-goal, -y, x))) if y[-1] <= goal else None
            whole = _geometric_mean([seed[-1][cost] for seed in curves["sobol"]])
            found[name][f"share_of_sobol_{cost}"] = needed and needed / whole
    return found


def _geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.log(np.maximum(values, 1e-20)).mean()))


def _write(
    folder: Folder,
    template: str,
    study: Study,
    output: str,
    summary: dict[str, Any],
    pictures: dict[str, Figure],
    **facts: Any,
) -> dict[str, Any]:
    """Render a template with its pictures, and commit the page together with the summary."""
    summary = {"format_version": SUMMARY_VERSION, "study": study.name, "output": output} | summary
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = environment.get_template(f"{template}.html.jinja").render(
        study=study,
        output=output,
        summary=summary,
        pictures={name: _embedded(figure) for name, figure in pictures.items()},
        ndim=np.ndim,
        **facts,
    )
    folder.commit({REPORT: page.encode(), SUMMARY: as_json(summary)})
    return summary


def _embedded(figure: Figure) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(figure)).decode()}"
