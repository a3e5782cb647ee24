"""A GPU must not round to TF32 while it trains. The settings can be read without one."""

import numpy as np
import torch

from learning import line_outputs, line_study, write_rows
from metafarm_training.data.examples import open_examples
from metafarm_training.fitting.loop import fit
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.train import plan_task
from metafarm_training.recipes.recipe import load_recipe


def precisions():
    backends = torch.backends
    return backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision


def test_training_turns_tf32_off_and_restores_the_caller_s_settings(tmp_path):
    points = np.random.default_rng(0).uniform(50, 250, (8, 2))
    examples = open_examples(write_rows(tmp_path, line_study(), points, line_outputs))
    task = plan_task(examples, load_recipe("quick", examples.study).scaled(0.002), 0)
    before, seen = precisions(), []
    fit(task, TrainingProcess(report=lambda metrics: seen.append(precisions())))
    assert set(seen) == {("ieee", "ieee")}
    assert precisions() == before
    assert torch.backends.cudnn.allow_tf32  # the older spelling raises if the two were mixed
