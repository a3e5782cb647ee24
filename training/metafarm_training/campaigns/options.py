"""The options of a campaign, and the checks that turn them into a plan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from metafarm.common.ranges import require_in_range
from metafarm.common.storage import Folder, Location
from metafarm.dataset.points import Points, read_points
from metafarm.dataset.schema import Header
from metafarm.errors import InputError
from metafarm.objectives.goals import objective_for
from metafarm.run.placement import Automatic
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm_training.campaigns.plan import Limits, Plan
from metafarm_training.fitting.train import MIN_STRUCTURES
from metafarm_training.models.loading import kind_of, load_surrogate
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.recipes.recipe import DEFAULT_RECIPE, RecipeSource, load_recipe

DEFAULT_ROUNDS = 8
Watch = Callable[[Folder], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that `campaign` and `compare_campaigns` share. `campaign` explains each."""

    budget: int | None = None
    solver_seconds: float | None = None
    target_error: float | None = None
    rounds: int = DEFAULT_ROUNDS
    test_points: int | None = None
    test: Location | None = None
    recipe: RecipeSource = DEFAULT_RECIPE
    effort: float = 1.0
    drafts: int = 0
    goal: str | None = None
    output: str | None = None
    minimize: bool = False
    candidates: Points | None = None
    from_dataset: Location | None = None
    from_model: Location | None = None
    solver: str = DEFAULT_SOLVER
    accuracy: Accuracy = "standard"
    workers: int | None = None
    address: str | None = None
    timeout: float | None = None
    watch: Watch | None = None

    def __post_init__(self) -> None:
        require_in_range(
            budget=self.budget,
            solver_seconds=self.solver_seconds,
            target_error=self.target_error,
            rounds=self.rounds,
            test_points=self.test_points,
            effort=self.effort,
            drafts=self.drafts,
            workers=self.workers,
            timeout=self.timeout,
        )


def make_plan(
    study: Study, folder: Folder, options: Options, trials: Iterable[Folder] = ()
) -> Plan:
    """Check the options against the study, before any file is written or process started.

    The solver `auto` stands for that of any rows that the campaign continues from.
    `trials` are the folders of the campaigns that `folder` holds.
    """
    if not study.space.size:
        raise InputError(f"{study.name} has no parameters, so there is nothing to learn. Add some.")
    limits = Limits(options.budget, options.solver_seconds, options.target_error)
    if (limits.rows or MIN_STRUCTURES) < MIN_STRUCTURES or not (limits.rows or limits.seconds):
        raise InputError(
            f"A campaign needs a --budget of {MIN_STRUCTURES} rows or more, or --solver-seconds."
        )
    recipe = load_recipe(options.recipe, study).scaled(options.effort)
    if kind_of(recipe) is not Surrogate or recipe.members < 2:
        raise InputError("A campaign needs a recipe that predicts spectra with 2 or more members.")
    learnt = study.keeping(recipe.outputs)
    recipe.build(learnt)
    if options.drafts and (options.accuracy == "draft" or not recipe.kind.takes_drafts):
        raise InputError("--drafts needs an accuracy above draft, and an mlp or rational recipe.")
    own = [place / name for place in (folder, *trials) for name in ("dataset", "test")]
    existing = [*own, options.from_dataset, options.test]
    spec = choose_solver(
        study, options.solver, options.accuracy, options.address, existing=existing
    )
    Automatic(options.address, timeout=options.timeout).require_feasible(study, spec)
    candidates = None
    if options.candidates is not None:
        candidates = study.space.rounded(read_points(study, options.candidates)[0])
        study.space.check(candidates, "Correct the candidate, or change the study.")
    goal = None
    if options.goal:
        goal = objective_for(learnt, options.goal, options.output, minimize=options.minimize)
    if options.from_model:
        load_surrogate(options.from_model).require_study(study)
    return Plan(
        folder,
        Header(study, spec, spec.kind.revision),
        limits,
        options.rounds,
        recipe,
        Automatic(workers=options.workers, timeout=options.timeout),
        options.drafts,
        candidates,
        goal,
        Folder.at(options.from_model) if options.from_model else None,
    )
