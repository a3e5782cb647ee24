"""The training loop. It is plain torch, and Ray Train only supplies its `TrainingProcess`."""

import math
import time
from dataclasses import dataclass

import numpy as np
import psutil
import safetensors.torch
import torch
from torch import Tensor

from metafarm.errors import InputError
from metafarm_training.data.examples import Examples, Rows
from metafarm_training.fitting.batches import Batch, Batches, encode, tensors
from metafarm_training.fitting.losses import loss_of
from metafarm_training.fitting.optimizers import Optimizer, build_optimizer
from metafarm_training.fitting.precision import training_arithmetic
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.schedule import Schedule
from metafarm_training.networks import Network, TrainingPosition
from metafarm_training.networks.weights import State, pack
from metafarm_training.recipes.recipe import Recipe, Stage

# The validation rows, and the sample that normalises the network, are each limited to this size.
SAMPLE_ROWS, SAMPLE_VALUES = 1024, 8_000_000
VALIDATIONS = 20  # in a stage that does not need one after every epoch
MEMORY_MB = 512  # for the rows in memory on a CPU, unless the recipe says otherwise
HISTORY = ("stage", "epoch", "seconds", "training_loss", "validation_loss")


class Diverged(InputError):
    """The loss is no longer a finite number."""


@dataclass(frozen=True)
class Task:
    """Everything that defines one fit.

    Attributes:
        recipe: The network and its training stages.
        examples: The training rows, and then the validation rows. If some are drafts, the points
            have one more column, which is 1 for those.
        training: The number of training rows.
        seed: The seed of the first weights and of the order of the batches.
        start: Weights to begin from, as safetensors. Those of another shape are left out.
        first_stage: The index of the stage to begin with. `start` has been through the earlier
            ones.
    """

    recipe: Recipe
    examples: Examples
    training: int
    seed: int = 0
    start: bytes | None = None
    first_stage: int = 0


@dataclass(frozen=True)
class Fitted:
    """The result of a fit.

    Attributes:
        weights: The network's weights, as safetensors.
        history: A record of each validation, with the keys in `HISTORY`.
        validation: The validation rows' points and outputs.
        seconds: The training time. On a CPU it is CPU time, which a busy machine does not inflate.
    """

    weights: bytes
    history: list[dict[str, float]]
    validation: Rows
    seconds: float


def fit(task: Task, worker: TrainingProcess | None = None) -> Fitted:
    """Train a network through its recipe's stages, alone or as one of several workers."""
    with training_arithmetic(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        return _Fit(task, worker or TrainingProcess()).run()


def room_for_rows(recipe: Recipe, device: torch.device) -> float:
    """Return how many bytes of rows may be in memory at once.

    On a GPU the rows pass through the host's memory, and are held twice while they are encoded, so
    they get a fifth of the smaller memory.
    """
    if recipe.memory_mb or device.type != "cuda":
        return (recipe.memory_mb or MEMORY_MB) * 2**20
    return min(torch.cuda.mem_get_info(device)[1], psutil.virtual_memory().total) / 5


class _Fit:
    """The state of one worker's fit."""

    def __init__(self, task: Task, worker: TrainingProcess) -> None:
        self.task, self.worker, recipe = task, worker, task.recipe
        self.clock = time.process_time if worker.device.type == "cpu" else time.monotonic
        self.began, self.saved = self.clock(), time.monotonic()
        study, rows = task.examples.study, len(task.examples)
        memory = min(worker.gather(room_for_rows(recipe, worker.device)))
        self.batches = Batches(task.examples, task.training, memory, worker, task.seed)
        most = min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // study.output_count))
        sample, held = (
            _evenly_spaced(0, task.training, most),
            _evenly_spaced(task.training, rows, most),
        )
        points, values = self.batches.pooled(np.concatenate([sample, held]))
        self.validation = points[len(sample) :], values[len(sample) :]

        self.network = network = recipe.build(study)
        if task.start:
            _load_matching(network, safetensors.torch.load(task.start))
        if not task.first_stage:
            rows_sampled = points[: len(sample)], values[: len(sample)]
            network.adapt(*tensors(rows_sampled, torch.device("cpu")))
        # Principal components may differ in sign between machines, so all take the first worker's.
        network.load_state_dict(worker.gather(network.state_dict())[0])
        self.history: list[list[float]] = []
        if worker.resume:
            network.load_state_dict(_with_prefix(worker.resume, "model."))
            self.history = worker.resume["history"].tolist()
            self.began -= float(worker.resume["seconds"])
        network.to(worker.device)
        points, values = (array[worker.rank :: worker.count] for array in self.validation)
        self.held = encode(network, (points, values), worker.device) if len(points) else None

    def run(self) -> Fitted:
        resume = self.worker.resume
        first, step = resume["position"].tolist() if resume else (self.task.first_stage, 0)
        for number in range(first, len(self.task.recipe.stages)):
            self._stage(number, step, resume)
            step, resume = 0, None
        history = [dict(zip(HISTORY, entry, strict=True)) for entry in self.history]
        weights = pack(self.network.state_dict())
        return Fitted(weights, history, self.validation, self.clock() - self.began)

    def _stage(self, number: int, done: int, resume: State | None) -> None:
        """Run stage `number` from step `done`, with the optimiser's state from any checkpoint."""
        network, worker, stage = self.network, self.worker, self.task.recipe.stages[number]
        trained = getattr(network, stage.trains) if stage.trains else network
        network.requires_grad_(False).eval()
        weights = list(trained.requires_grad_().train().parameters())
        # Every weight has a gradient at every step, even on a worker that holds none of a batch.
        gradients = [torch.zeros_like(weight) for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer = build_optimizer(stage, weights)
        # `running` has the sum of the training losses since the last validation, and their count.
        best, running = {}, torch.zeros(2, device=worker.device)
        if resume:
            resume = {name: value.to(worker.device) for name, value in resume.items()}
            for at, weight in enumerate(weights):
                optimizer.state[weight] = _with_prefix(resume, f"optimizer.{at}.")
            best, running = _with_prefix(resume, "best."), resume["running"]
        per_epoch = self.batches.steps_per_epoch(stage.batch)
        steps = stage.length(per_epoch)
        every = (
            per_epoch if stage.halve_after or stage.stop_after else math.ceil(steps / VALIDATIONS)
        )
        schedule = Schedule(optimizer, stage, steps, done, self._losses(number))
        stages = len(self.task.recipe.stages)
        title = f"training, stage {number + 1} of {stages}" if stages > 1 else "training"
        for step in range(done, steps):
            worker.advance(title, step, steps)
            epoch, at = divmod(step, per_epoch)
            batch = self.batches.take(network, stage.batch, number, epoch, at)
            position = TrainingPosition(stage.trains, step, (step + 1) / steps)
            for gradient in gradients:
                gradient.zero_()
            if len(batch.inputs):
                loss = self._loss(batch, stage, epoch + 1, position)
                loss.backward()
                running[0] += loss.detach()
            running[1] += 1 / worker.count
            worker.add_all(gradients)
            if stage.clip:
                torch.nn.utils.clip_grad_norm_(weights, stage.clip)
            optimizer.step()
            validation_loss = None
            if (step + 1) % every == 0 or step + 1 == steps:
                trained.eval()
                validation_loss = self._validate(number, (step + 1) / per_epoch, running)
                trained.train()
            schedule.step(validation_loss)
            if stage.stop_after and validation_loss is not None and not schedule.waited:
                best = {name: value.clone() for name, value in network.state_dict().items()}
            if schedule.stops:
                break
            self._checkpoint([number, step + 1], optimizer, best, running)
        if best:
            network.load_state_dict(best)

    def _loss(self, batch: Batch, stage: Stage, epoch: float, position: TrainingPosition) -> Tensor:
        mixed = self.task.recipe.precision == "mixed"
        with torch.autocast(self.worker.device.type, torch.bfloat16, enabled=mixed):
            errors = self.network.errors(batch.inputs, batch.targets, position)
        wavelengths = len(self.network.study.light.wavelengths)
        return loss_of(errors, stage, epoch, wavelengths) / batch.size

    @torch.no_grad()
    def _validate(self, number: int, epoch: float, running: Tensor) -> float:
        """Record the training and validation losses, and return the latter.

        All workers get the same numbers, so they halve the rate and stop at the same step.
        """
        worker, stage = self.worker, self.task.recipe.stages[number]
        # Averaging the state shares batch statistics, and stops the workers drifting by rounding.
        shared = [
            value for value in self.network.state_dict().values() if value.is_floating_point()
        ]
        worker.add_all(shared, 1 / worker.count)
        held = torch.zeros(1, device=worker.device)
        parts = (array.split(self.network.rows_at_once) for array in self.held or ())
        for inputs, targets in zip(*parts, strict=True):
            batch = Batch(inputs, targets, len(self.validation[0]))
            held += self._loss(batch, stage, math.inf, TrainingPosition(stage.trains))
        worker.add_all([running, held])
        losses = [float(running[0] / running[1]), float(held)]
        running.zero_()
        if not all(map(math.isfinite, losses)):
            raise Diverged("Training diverged. Lower the recipe's learning_rate.")
        self.history.append([number, epoch, self.clock() - self.began, *losses])
        worker.report(dict(zip(HISTORY, self.history[-1], strict=True)))
        return losses[1]

    def _losses(self, number: int) -> list[float]:
        """Return the validation losses so far of stage `number`."""
        return [entry[-1] for entry in self.history if entry[0] == number]

    def _checkpoint(
        self, position: list[int], optimizer: Optimizer, best: State, running: Tensor
    ) -> None:
        """Save all that is needed to resume exactly, if the last checkpoint is old enough."""
        if self.worker.rank or time.monotonic() < self.saved + self.task.recipe.checkpoint_seconds:
            return
        state = {f"model.{name}": value for name, value in self.network.state_dict().items()}
        state |= {f"best.{name}": value for name, value in best.items()}
        for at, moments in enumerate(optimizer.states):
            state |= {f"optimizer.{at}.{name}": value for name, value in moments.items()}
        state |= {
            "position": torch.tensor(position),
            "running": running,
            "seconds": torch.tensor(self.clock() - self.began),
            "history": torch.tensor(self.history, dtype=torch.float64),
        }
        self.worker.save({name: value.detach().cpu().clone() for name, value in state.items()})
        self.saved = time.monotonic()


def _evenly_spaced(start: int, stop: int, most: int) -> np.ndarray:
    return np.arange(start, stop, math.ceil((stop - start) / most))


def _load_matching(network: Network, state: State) -> None:
    """Load those weights whose names and shapes are the network's."""
    own = network.state_dict()
    same = {name: v for name, v in state.items() if name in own and own[name].shape == v.shape}
    if not same:
        raise InputError("The starting model shares no weights with this recipe's network.")
    network.load_state_dict(same, strict=False)


def _with_prefix(state: State, prefix: str) -> State:
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}
