"""The campaign command."""

from collections.abc import Sequence
from typing import Any

import metafarm
from metafarm.cli.commands import Call, app
from metafarm.cli.output import print_figures
from metafarm.cli.simulating import start_helper
from metafarm.common.progress import progress_bar


@app.wraps("campaign")
def campaign(call: Call, strategy: Sequence[str] | None = None, seeds: int = 1) -> None:
    """Simulate and train in rounds, sampling where the model is least sure.

    Running it again continues it.

    Args:
        strategy: How each round's points are chosen: `active` (the default), `sobol` or `random`.
            Several strategies are run side by side, and compared.
        seeds: Repeat the campaign with this many seeds, counting up from `--seed`.
    """
    start_helper(call)
    # A bad study is refused before torch and Ray are imported.
    study = call["study"] = metafarm.load_study(call["study"])
    strategies = list(dict.fromkeys(strategy or ["active"]))
    compared = len(strategies) * seeds > 1
    with progress_bar("starting"):
        if compared:
            first = call.pop("seed")
            comparison = Call("compare_campaigns", call)
            found = comparison(strategies=strategies, seeds=range(first, first + seeds))
            table = found["strategies"]
        else:
            rounds = call(strategy=strategies[0]).finished
            table = {str(at): _figures(r, study.main_output) for at, r in enumerate(rounds, 1)}
    print_figures(table, "strategy" if compared else "round")
    print(f"Report: {call['out']}/report.html")


def _figures(entry: dict[str, Any], output: str) -> dict[str, Any]:
    figures = {key: entry[key] for key in ("rows", "failed", "validation_mse")}
    if output in entry["test"]:
        figures[f"test MSE of {output}"] = entry["test"][output]["mse"]
    return figures
