"""The one training loop. It is plain torch: Ray Train only supplies its `TrainingProcess`."""

import math
import time
from dataclasses import dataclass

import numpy as np
import psutil
import safetensors.torch
import torch
from torch import Tensor

from metafarm.common.errors import InputError
from metafarm_training.data.examples import Examples, Rows
from metafarm_training.fitting.batches import Batch, Batches, encode, tensors
from metafarm_training.fitting.optimizers import Optimizer, build_optimizer
from metafarm_training.fitting.precision import training_arithmetic
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.networks import Network, TrainingPosition
from metafarm_training.networks.weights import State, pack
from metafarm_training.recipes.recipe import Recipe, Stage

SAMPLE_ROWS, SAMPLE_VALUES = 1024, 8_000_000  # of each sample, whatever the dataset's size
LOOKS = 20  # validations in a stage that does not need one after every epoch
MEMORY_MB = 512
WARMUP, LOWEST_RATE = 0.05, 1e-6
HISTORY = ("stage", "epoch", "seconds", "training_loss", "validation_loss")


class Diverged(InputError):
    pass


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        examples: The `training` rows come first, and the validation rows after them. Where
            some are drafts, the points have one more column, which is 1 for those.
        start: Weights to begin from, as safetensors. Those of another shape are left out.
        first_stage: The stages before it are in `start` already.
    """

    recipe: Recipe
    examples: Examples
    training: int
    seed: int = 0
    start: bytes | None = None
    first_stage: int = 0


@dataclass(frozen=True)
class Fitted:
    weights: bytes
    history: list[dict[str, float]]
    validation: Rows
    seconds: float  # of CPU time on a CPU, so that a busy machine does not count


def fit(task: Task, worker: TrainingProcess | None = None) -> Fitted:
    with training_arithmetic(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        return _Fit(task, worker or TrainingProcess()).run()


def room_for_rows(recipe: Recipe, device: torch.device) -> float:
    """In bytes. On a GPU the rows pass through the host, and are held twice while being encoded."""
    if recipe.memory_mb or device.type != "cuda":
        return (recipe.memory_mb or MEMORY_MB) * 2**20
    return min(torch.cuda.mem_get_info(device)[1], psutil.virtual_memory().total) / 5


def loss_of(errors: Tensor, stage: Stage, epoch: float, wavelengths: int) -> Tensor:
    """The mean over members and values, summed over rows."""
    errors = errors.float()
    if stage.loss == "huber":
        each = torch.nn.functional.huber_loss(
            errors, torch.zeros_like(errors), reduction="none", delta=stage.delta
        )
    else:
        each = errors.square() if stage.loss == "mse" else errors.abs()
    total = each.mean()
    if stage.shape and wavelengths > 1 and (weight := stage.shape.weight_at(epoch)):
        total = total + weight * errors.unflatten(-1, (-1, wavelengths)).diff().square().mean()
    return total * errors.shape[1]


class _Fit:
    def __init__(self, task: Task, worker: TrainingProcess) -> None:
        self.task, self.worker, recipe = task, worker, task.recipe
        self.clock = time.process_time if worker.device.type == "cpu" else time.monotonic
        self.began, self.saved = self.clock(), time.monotonic()
        study, rows = task.examples.study, len(task.examples)
        memory = min(worker.gather(room_for_rows(recipe, worker.device)))
        self.batches = Batches(task.examples, task.training, memory, worker, task.seed)
        most = min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // study.output_count))
        sample, held = _spread(0, task.training, most), _spread(task.training, rows, most)
        points, values = self.batches.pooled(np.concatenate([sample, held]))
        self.validation = points[len(sample) :], values[len(sample) :]

        self.network = network = recipe.build(study)
        if task.start:
            _load_matching(network, safetensors.torch.load(task.start))
        if not task.first_stage:
            rows_sampled = points[: len(sample)], values[: len(sample)]
            network.adapt(*tensors(rows_sampled, torch.device("cpu")))
        # Another machine's decomposition may differ in sign, so all take the first one's.
        network.load_state_dict(worker.gather(network.state_dict())[0])
        self.history: list[list[float]] = []
        if worker.resume:
            network.load_state_dict(_part(worker.resume, "model."))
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
        network, worker, stage = self.network, self.worker, self.task.recipe.stages[number]
        trained = getattr(network, stage.trains) if stage.trains else network
        network.requires_grad_(False).eval()
        weights = list(trained.requires_grad_().train().parameters())
        # Every weight has a gradient at every step, even on a worker that holds none of a batch.
        gradients = [torch.zeros_like(weight) for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer = build_optimizer(stage, weights)
        best, running = {}, torch.zeros(2, device=worker.device)
        if resume:
            resume = {name: value.to(worker.device) for name, value in resume.items()}
            optimizer.states = [_part(resume, f"optimizer.{at}.") for at in range(len(weights))]
            best, running = _part(resume, "best."), resume["running"]
        per_epoch = self.batches.steps_per_epoch(stage.batch)
        steps = stage.length(per_epoch)
        every = per_epoch if stage.halve_after or stage.stop_after else math.ceil(steps / LOOKS)
        _, halvings = _patience(self._losses(number), stage)
        stages = len(self.task.recipe.stages)
        title = f"training, stage {number + 1} of {stages}" if stages > 1 else "training"
        for step in range(done, steps):
            worker.advance(title, step, steps)
            epoch, at = divmod(step, per_epoch)
            batch = self.batches.take(network, stage.batch, number, epoch, at)
            moment = TrainingPosition(stage.trains, step, (step + 1) / steps)
            for gradient in gradients:
                gradient.zero_()
            if len(batch.inputs):
                loss = self._loss(batch, stage, epoch + 1, moment)
                loss.backward()
                running[0] += loss.detach()
            running[1] += 1 / worker.count
            worker.add_all(gradients)
            if stage.clip:
                torch.nn.utils.clip_grad_norm_(weights, stage.clip)
            optimizer.step(_learning_rate(stage, step, steps, halvings))
            if (step + 1) % every == 0 or step + 1 == steps:
                trained.eval()
                self._look(number, (step + 1) / per_epoch, running)
                trained.train()
                waited, halvings = _patience(self._losses(number), stage)
                if stage.stop_after and not waited:
                    best = {name: value.clone() for name, value in network.state_dict().items()}
                if stage.stop_after and waited >= stage.stop_after:
                    break
            self._checkpoint([number, step + 1], optimizer, best, running)
        if best:
            network.load_state_dict(best)

    def _loss(self, batch: Batch, stage: Stage, epoch: float, moment: TrainingPosition) -> Tensor:
        mixed = self.task.recipe.precision == "mixed"
        with torch.autocast(self.worker.device.type, torch.bfloat16, enabled=mixed):
            errors = self.network.errors(batch.inputs, batch.targets, moment)
        wavelengths = len(self.network.study.light.wavelengths)
        return loss_of(errors, stage, epoch, wavelengths) / batch.size

    @torch.no_grad()
    def _look(self, number: int, epoch: float, running: Tensor) -> None:
        """Record the losses. All workers get the same numbers, and so stop together."""
        worker, stage = self.worker, self.task.recipe.stages[number]
        # This shares running statistics, and keeps rounding from moving the workers apart.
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

    def _losses(self, number: int) -> list[float]:
        return [entry[-1] for entry in self.history if entry[0] == number]

    def _checkpoint(
        self, position: list[int], optimizer: Optimizer, best: State, running: Tensor
    ) -> None:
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


def _spread(start: int, stop: int, most: int) -> np.ndarray:
    return np.arange(start, stop, math.ceil((stop - start) / most))


def _patience(losses: list[float], stage: Stage) -> tuple[int, int]:
    """The validations since the best one, and how often the rate has been halved."""
    best, waited, halvings = math.inf, 0, 0
    for loss in losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        halvings += bool(stage.halve_after and waited and waited % stage.halve_after == 0)
    return waited, halvings


def _learning_rate(stage: Stage, step: int, steps: int, halvings: int) -> float:
    rate = max(stage.learning_rate * 0.5**halvings, min(stage.learning_rate, LOWEST_RATE))
    if stage.schedule == "constant":
        return rate
    return rate * min(1, (step + 1) / (WARMUP * steps)) * (1 - step / steps)


def _load_matching(network: Network, state: State) -> None:
    own = network.state_dict()
    same = {name: v for name, v in state.items() if name in own and own[name].shape == v.shape}
    if not same:
        raise InputError("The starting model shares no weights with this recipe's network.")
    network.load_state_dict(same, strict=False)


def _part(state: State, prefix: str) -> State:
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}
