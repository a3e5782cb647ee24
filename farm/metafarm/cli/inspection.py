"""Commands that show a study, stored results, or what works on this machine."""

import os
from typing import Literal

from metafarm.cli.commands import Call, app
from metafarm.cli.output import print_table
from metafarm.common.progress import duration
from metafarm.errors import DatasetError, SetupError


@app.wraps("show")
def show(call: Call, out: str = "cell.png") -> None:
    """Draw a study's cell, and estimate the time and memory that one structure takes."""
    seen = call(out=out)
    cost, unit = seen.estimate, seen.study.spec.unit
    rows = [
        ("study", seen.study.name),
        ("drawn", f"{seen.study.space.describe(seen.point)}, in {out}"),
        ("solver", f"{seen.solver.name}, because {seen.solver.reason}"),
        ("method", cost.describe(unit)),
        ("time", f"about {duration(cost.seconds)} of CPU for each; more near a sharp resonance"),
        ("memory", f"about {cost.bytes / 1e6:,.0f} MB for each worker"),
    ]
    if seen.copies:
        rows.append(("symmetry", f"each structure gives up to {seen.copies} more for free"))
    for name, spec in seen.study.spec.materials.items():
        kind = "measured at each wavelength" if spec.library or spec.file else "a constant index"
        kind = "anisotropic" if spec.principal else kind
        rows.append((name, kind + ", set by the parameters" * spec.varies))
    if seen.grazing:
        listed = ", ".join(f"{wavelength:.4g}" for wavelength in seen.grazing)
        rows.append(("grazing", f"an order is near its cut-off at {listed} {unit}"))
    print_table(rows)


@app.wraps("plot_sweep", flags={"wavelengths": "--wavelength"})
def plot(call: Call, out: str = "sweep.png") -> None:
    """Draw a dataset's spectrum as a map against a parameter, or its phase and transmission."""
    print(f"Drew {call(out=out).describe()}, in {out}")


@app.wraps("summarise")
def info(call: Call) -> None:
    """Show a dataset's or a campaign's progress, failures and cost, also while it runs."""
    from metafarm.dataset.remote import is_url
    from metafarm.run.summary import datasets_in

    dataset, corrupt = call["dataset"], []
    for folder in [dataset] if is_url(dataset) else datasets_in(dataset):
        summary = call(dataset=folder)
        failures = ", ".join(f"{cause}: {count}" for cause, count in summary.failures.items())
        each = summary.cpu_seconds / max(1, summary.rows - summary.derived)
        rows = [
            ("dataset", folder),
            ("study", f"{summary.study}, on {summary.solver} at {summary.accuracy} accuracy"),
            (
                "rows",
                f"{summary.rows:,} ({summary.derived:,} by symmetry, "
                f"{summary.unconverged:,} unconverged)",
            ),
            (
                "cost",
                f"{duration(summary.cpu_seconds)} of CPU, {duration(each)} for each simulation",
            ),
            ("failed", failures or "none"),
        ]
        if summary.error:
            rows.append(("error", summary.error.describe()))
        if len(summary.revisions) > 1:
            counts = (f"{n:,} rows from revision {r}" for r, n in sorted(summary.revisions.items()))
            rows.append(("mixed", f"{', '.join(counts)} of {summary.solver}"))
        if run := summary.last_run:
            rows.append(
                (
                    "running" if run.running else "last run",
                    f"{run.done:,}/{run.wanted:,}, {run.describe()}",
                )
            )
        print_table(rows)
        corrupt += [f"{folder}/{name}" for name in summary.corrupt]
    if corrupt:
        raise DatasetError(
            f"Corrupt: {', '.join(corrupt)}. Run the command that made the dataset again, and "
            "those rows will be simulated anew."
        )


@app.wraps("diagnose", positional=())
def doctor(
    call: Call,
    conformance: str | None = None,
    accuracy: Literal["draft", "standard", "fine"] = "standard",
) -> None:
    """Say which solvers, GPUs and storage work, and how to mend the others.

    Args:
        conformance: Instead, compare the solver of this name with known answers.
        accuracy: The accuracy at which `--conformance` runs the solver.
    """
    from metafarm.run.doctor import conform

    findings = conform(conformance, accuracy) if conformance else call()
    broken = []
    for found in findings:
        state = "ok" if found.works else "FAILED" if found.needed else "absent"
        print(f"{state:<7}{found.name}: {found.detail}", flush=True)
        broken += [found.name] * (found.needed and not found.works)
    if broken:
        raise SetupError(f"Not working: {', '.join(broken)}.")


@app.wraps("serve")
def serve(call: Call) -> None:
    """Serve every dataset, model and campaign under a folder, read-only, with an explorer.

    The token may also be given in the environment variable METAFARM_TOKEN.
    """
    call(token=call["token"] or os.environ.get("METAFARM_TOKEN"))
