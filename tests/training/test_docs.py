"""Every command, program and study file in the docs, made small and run in the order of reading."""

import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import uvicorn
import yaml
from PIL import Image

import metafarm
from helpers import run
from metafarm.cli import app
from metafarm.errors import SetupError
from metafarm.formats.campaign import Record
from metafarm_training.campaigns.rounds import run_round
from metafarm_training.fitting.placement import in_process
from metafarm_training.recipes.recipe import load_recipe
from served_data import serving

ROOT = Path(__file__).parents[2]
FIRST = ["README.md", "docs/tutorial.md", "docs/datasets.md"]
PAGES = [*(ROOT / name for name in FIRST), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*dict.fromkeys(PAGES), ROOT / "gallery" / "README.md"]
# These go after a command's own options, and so replace them.
DRAFT, BRIEF = "--accuracy draft", "--effort 0.002"
SMALLER = {
    "simulate": f"{DRAFT} --samples 8",
    "campaign": f"{DRAFT} {BRIEF} --budget 8 --test-points 2",
    "train": BRIEF,
    "compare": "--effort 0.0002 --seeds 1",
    "tune": f"{BRIEF} --trials 1",
    "audit": "--rows 1",
    "serve": "--port 0",
    "design best": f"{DRAFT} --solver yee",
    "design spectrum": f"{DRAFT} --solver yee",
    "design resonance": f"{DRAFT} --solver yee",
    "design tolerance": DRAFT,
    "design hologram": "--size 8 --iterations 2 --no-check --error 5",
    "design deflector": "--iterations 2 --no-check --error 5",
    "design metalens": "--diameter 2000 --focal-length 2000 --no-check",
    "design dual-band": "--size 4 --levels 2",
}
FILES = {
    "points.csv": "length,width\n200,100\n",
    "target.csv": "wavelength,value\n1200,0.9\n1400,0.2\n",
    "phases.csv": "t_xx@632 (deg),t_yy@632 (deg)\n10,100\n",
    "sweep.csv": "diameter,wavelength,T\n100,500,0.9\n100,560,0.8\n",
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    """Also those that are quoted for `ray exec`."""
    found = re.findall(r"^\s*'?metafarm ([^'\n]*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def smaller(words):
    extra = SMALLER.get(" ".join(words[: 1 + (words[0] == "design")]), "")
    if "sensor.yaml" in words:  # its grid is small, and is drawn afterwards
        return words
    return [word for word in words if word != "--grid"] + extra.split()


def parse(command, words):
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("metafarm", list(words))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_have_those_options(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        ]
    for language, text in blocks(page):
        for words in commands(text) if language == "sh" else ():
            assert parse(app, words).command.callback


def in_turn(plans, *_):
    for plan in plans.values():
        while not plan.is_finished(Record.load(plan.folder)):
            run_round(plan, in_process)


def carry_out(words):
    """Tune needs Ray. No test installs a solver, or holds a licence."""
    if words[0] == "tune":
        run(*smaller(words))
    elif words[0] != "setup":
        with pytest.raises(SetupError) if "lumerical" in words else nullcontext():
            assert not app(smaller(words), standalone_mode=False), words


def test_the_manual_works_from_its_first_page_to_its_last(tmp_path, monkeypatch, gallery, no_ray):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METAFARM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("metafarm_training.campaigns.trials.run_campaigns", in_turn)
    shutil.copytree(gallery, "gallery")
    shutil.copytree(gallery / "nanofin" / "dataset", "runs/demo/dataset")
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name in ("mask.png", "picture.png"):
        Image.fromarray(np.pad(np.ones((4, 2), bool), ((0, 0), (1, 3)))).save(name)
    metafarm.simulate("nanofin", "runs/fresh-fins", samples=4, seed=1, accuracy="draft")
    metafarm.simulate("absorber", "runs/grid", samples=8, accuracy="draft")
    campaign = metafarm.campaign
    small = {"budget": 8, "accuracy": "draft", "effort": 0.002}
    monkeypatch.setattr(metafarm, "campaign", lambda *a, **k: campaign(*a, **k | small))

    with serving(tmp_path / "runs") as url:
        monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets: sockets[0].close())
        # The gallery's commands would replace its models.
        for language, written in (block for page in PAGES[:-1] for block in blocks(page)):
            text = written.replace("http://127.0.0.1:8000", url).replace("s3://bucket", "bucket")
            if language == "sh":
                for words in commands(text):
                    carry_out(words)
            elif language == "python":
                exec(text, {})
            elif language == "yaml":
                content = yaml.safe_load(text)
                (path := Path(f"{content.get('name', 'part')}.yaml")).write_text(text)
                if "cell" in content:
                    assert metafarm.load_study(path).space.size
                elif "base" in content:
                    assert load_recipe(path, metafarm.load_study("nanofin")).stages
    assert "transmittance_x_p1_0" in Path("grating.csv").read_text()
