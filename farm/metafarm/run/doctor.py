"""Checks the solvers, GPUs and storage of this machine, or of every node of a cluster."""

import hashlib
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path

from metafarm.common.storage import Folder, Location
from metafarm.errors import DatasetError, MetafarmError, SetupError, SolverError
from metafarm.run.conformance import CASES, SCALE, Case
from metafarm.solvers import Solver, SolverSpec, solver_names
from metafarm.solvers.settings import Accuracy, Settings

BUILT_IN = ("rcwa", "yee")  # the solvers that need nothing else installed
YEE_ON_GPU = "solver yee on a GPU"
# This program runs in a process of its own, because this package never imports torch.
_GPUS = (
    "import torch; torch.cuda.init(); "
    "print(', '.join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))"
)
# Every node must have the same release of these, since they send each other the libraries' objects.
LIBRARIES = ("metafarm", "numba", "numpy", "pyarrow", "pydantic", "scipy", "shapely", "torch")


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    Attributes:
        name: What was checked, such as `solver meep`. On a cluster, the node's name comes first.
        works: Whether it works.
        detail: What was found, or else what is wrong and how to mend it.
        needed: False for something optional, such as a GPU, whose absence is not a fault.
    """

    name: str
    works: bool
    detail: str
    needed: bool = True


def diagnose(storage: Iterable[Location] = (".",), address: str | None = None) -> Iterator[Finding]:
    """Try each solver on a glass slab, look for GPUs, and write and read a test file.

    Args:
        storage: A folder or s3://bucket/prefix to try writing to. Several may be given.
        address: A Ray cluster, as HOST:PORT or `auto`. Every running node is then checked, and
            must have the same versions and solvers as this one.

    Returns:
        One `Finding` for each check, as it is made.
    """
    return _diagnose_cluster(list(storage), address) if address else _diagnose_here(storage)


def _diagnose_here(storage: Iterable[Location], use_licences: bool = True) -> Iterator[Finding]:
    for name in solver_names():
        action = partial(_try_solver, name, use_licences)
        yield _attempt(f"solver {name}", action, needed=name in BUILT_IN)
    yield _attempt("GPU", _find_gpus, needed=False)
    yield _try_yee_on_gpu()
    for place in storage:
        yield _attempt(f"storage {place}", partial(_try_storage, place))


def _diagnose_cluster(storage: list[Location], address: str) -> Iterator[Finding]:
    from metafarm.fleet.cluster import addable_nodes, connect
    from metafarm.fleet.survey import running_nodes, start_on

    folders, versions = [Folder.at(place) for place in storage], _versions()
    with connect(address):
        nodes = running_nodes()
        # Only the command's own node writes results, so the others need not have its folders.
        remote = [folder for folder in folders if not folder.is_local]
        answers = [
            start_on(node, _examine_node, folders if node.is_own else remote, node.is_own)
            for node in nodes
        ]
        solvers: set[str] = set()  # those that work on this node, which is listed first
        for node, answer in zip(nodes, answers, strict=True):
            try:
                found_versions, findings = answer()
            except SetupError as error:
                remedy = "Check that it has the same release of metafarm as this node."
                yield Finding(node.name, False, f"It cannot be examined. {remedy} {error}")
                continue
            if node.is_own:
                solvers = {f.name for f in findings if f.works and f.name.startswith("solver")}
                solvers -= {YEE_ON_GPU}
            required = (solvers if node.cores else set()) | ({"GPU"} if node.gpus else set())
            unused = set() if node.is_own else {f"storage {folder}" for folder in folders}
            for found in [_compare(found_versions, versions), *findings]:
                needed = (found.needed and found.name not in unused) or found.name in required
                yield replace(found, name=f"{node.name} {found.name}", needed=needed)
        if count := len(addable_nodes()):
            detail = f"The autoscaler may add {count}. They are not running, so were not checked."
            yield Finding("further nodes", False, detail, needed=False)


def _examine_node(storage: list[Folder], is_own: bool) -> tuple[dict[str, str], list[Finding]]:
    temporary = _attempt("temporary folder", partial(_try_storage, tempfile.gettempdir()))
    return _versions(), [*_diagnose_here(storage, use_licences=is_own), temporary]


def _versions() -> dict[str, str]:
    """Return each library's release, and a hash of metafarm's code, which can change within one."""
    package, code = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        code.update(file.read_bytes())
    # The part after "+" only tells torch's CPU and CUDA builds apart.
    releases = {name: metadata.version(name).partition("+")[0] for name in LIBRARIES}
    return releases | {"metafarm's code": code.hexdigest()[:8]}


def _compare(found: dict[str, str], own: dict[str, str]) -> Finding:
    if differing := [name for name in own if found.get(name) != own[name]]:
        listed = "; ".join(f"{name} is {found.get(name)}, not {own[name]}" for name in differing)
        return Finding("versions", False, f"{listed}. Install the same versions on every node.")
    return Finding("versions", True, "the same as this command's")


def conform(solver: str, accuracy: Accuracy = "standard") -> Iterator[Finding]:
    """Compare one solver with the known answers of the conformance suite, in this process.

    Every case is stepped in time. Those that yee would solve in the frequency domain are then
    solved in that way too.
    """
    spec = SolverSpec(solver, Settings(accuracy=accuracy, time_stepping=True))
    spec.kind.check()
    with closing(spec.build()) as built:
        for case in CASES:
            yield _attempt(case.name, partial(_try_case, case, built, accuracy))
    plain = SolverSpec(solver, Settings(accuracy=accuracy))
    with closing(plain.build()) as built:
        for case in CASES:
            scene = case.load().scene()
            if plain.estimate(scene).method != spec.estimate(scene).method:
                name = f"{case.name}, in the frequency domain"
                yield _attempt(name, partial(_try_case, case, built, accuracy))


def _attempt(name: str, action: Callable[[], str], *, needed: bool = True) -> Finding:
    try:
        return Finding(name, True, action(), needed)
    except MetafarmError as error:
        return Finding(name, False, str(error), needed)
    except Exception as error:  # a fault in one solver must not hide the other findings
        return Finding(name, False, f"{type(error).__name__}: {error}", needed)


def _try_case(case: Case, solver: Solver, accuracy: Accuracy) -> str:
    error, allowed = case.run(solver), case.tolerance * SCALE[accuracy]
    verdict = f"error {error:.1e}, where {allowed:.1e} is allowed"
    if not error <= allowed:
        raise SolverError(verdict)
    return verdict


def _try_solver(name: str, use_licences: bool) -> str:
    spec = SolverSpec(name, Settings(accuracy="draft", time_stepping=True))
    found = spec.kind.check()
    if spec.licensed and not use_licences:
        return f"{found}; it was not run, because each node would take a licence seat"
    with closing(spec.build_on_cpu()) as solver:
        _try_case(CASES[0], solver, "draft")
    return found


def _try_yee_on_gpu() -> Finding:
    """Try yee on a GPU. Having none is no fault, but a faulty one is, since yee would use it."""
    try:
        solver = SolverSpec("yee", Settings(accuracy="draft", time_stepping=True)).build_on_gpu()
    except SetupError as error:
        return Finding(YEE_ON_GPU, False, str(error), needed=False)
    with closing(solver):
        return _attempt(YEE_ON_GPU, lambda: f"{solver.gpu}; {_try_case(CASES[0], solver, 'draft')}")


def _find_gpus() -> str:
    done = subprocess.run([sys.executable, "-c", _GPUS], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].split(": ", 1)[-1]
        raise SetupError(f"torch sees none, so training will use the CPU. It says: {reason}")
    return done.stdout.strip()


def _try_storage(place: Location) -> str:
    folder, name = Folder.at(place), f".doctor-{uuid.uuid4().hex}"
    try:
        folder.write(name, b"metafarm")
        folder.read(name)
        folder.remove(name)
    except DatasetError as error:
        remedy = "Check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        raise DatasetError(
            f"{error} {'Choose another folder.' if folder.is_local else remedy}"
        ) from None
    return "can be written and read"
