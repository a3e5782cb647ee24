"""A stage's learning rate and early stopping, against values worked by hand."""

import pytest
import torch

from metafarm_training.fitting.optimizers import build_optimizer
from metafarm_training.fitting.schedule import Schedule
from metafarm_training.recipes.recipe import Stage

LOSSES = [5, 4, 4, 4.5, 4, 4, 3, 3, 3, 3]  # an equal loss is no gain


def rates(losses, done=0, learning_rate=1.0, **options):
    """The rate of each step after the first `done`, with one validation after every step."""
    stage = Stage(steps=len(losses), batch=1, learning_rate=learning_rate, **options)
    (weight := torch.zeros(1, requires_grad=True)).grad = torch.ones(1)
    optimizer, found = build_optimizer(stage, [weight]), []
    schedule = Schedule(optimizer, stage, len(losses), done, losses[:done])
    for loss in losses[done:]:
        found.append(optimizer.rate)
        optimizer.step()
        schedule.step(loss)
        if schedule.stops:
            break
    return found


def test_the_rate_rises_for_a_twentieth_of_the_steps_and_then_falls_to_zero():
    found = rates([1] * 100)
    assert [found[at] for at in (0, 1, 4, 50, 99)] == pytest.approx([0.2, 0.396, 0.96, 0.5, 0.01])


def test_the_rate_is_halved_each_time_that_the_loss_stalls():
    halved = [1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.25, 0.125]
    assert rates(LOSSES, schedule="constant", halve_after=2) == halved
    decayed = [rate * (1 - step / 10) for step, rate in enumerate(halved)]
    assert rates(LOSSES, halve_after=2) == pytest.approx(decayed)
    assert len(rates(LOSSES, stop_after=3)) == 5
    assert rates([1] * 6, 0, 3e-6, schedule="constant", halve_after=1)[-2:] == [1e-6, 1e-6]
    assert rates([1] * 4, 0, 1e-7, schedule="constant", halve_after=1) == [1e-7] * 4


@pytest.mark.parametrize("done", range(1, len(LOSSES)))
def test_a_resumed_schedule_has_exactly_the_same_rates(done):
    assert rates(LOSSES, done, halve_after=2) == rates(LOSSES, halve_after=2)[done:]
