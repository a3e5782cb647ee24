"""Datasets whose outputs are a known formula, and a server to put them behind."""

import socket
import threading
from contextlib import contextmanager

import numpy as np
import uvicorn

from metafarm import load_study
from metafarm.common.storage import Folder
from metafarm.dataset import Row, open_writer
from metafarm.dataset.schema import Header
from metafarm.server import create_app
from metafarm.solvers import SolverSpec
from metafarm.study.sampling import sample
from metafarm_training.recipes.recipe import Recipe

WAVELENGTHS = np.linspace(500, 700, 21)
MARKUP = '<img src=x onerror="document.title=1"> =cmd|calc'
TOKEN = "a-token-for-these-tests"
RECIPE = Recipe(
    members=3,
    model={"architecture": "mlp", "width": 32, "depth": 2, "components": 12},
    stages=[{"steps": 250, "batch": 32, "learning_rate": 0.02}],
)


def fins(name="fins", material="si", **light):
    shape = {"type": "rectangle", "size": ["length", "width"], "material": material}
    return load_study(
        {
            "name": name,
            "description": f"About {name}",
            "unit": "nm",
            "parameters": {side: {"min": 40, "max": 360} for side in ("length", "width")},
            "materials": {material: {"n": 3.5}},
            "cell": {"period": [400, 400], "layers": [{"thickness": 180, "shapes": [shape]}]},
            "light": {"from": "below", "polarizations": ["x", "y"]}
            | (light or {"wavelengths": WAVELENGTHS.tolist()}),
            "outputs": ["transmittance", "t_xx", "t_yy"],
        }
    )


def fin_outputs(point):
    """Each polarisation sees the side along it, so exchanging the sides exchanges the columns."""
    outputs = {}
    for axis, side in zip("xy", point, strict=True):
        t = np.cos(2 * side / WAVELENGTHS) * np.exp(6j * side / WAVELENGTHS)
        outputs[f"transmittance_{axis}"] = abs(t) ** 2
        outputs |= {f"t_{axis}{axis}_re": t.real, f"t_{axis}{axis}_im": t.imag}
    return outputs


def posts():
    shape = {"type": "circle", "diameter": "diameter", "material": "si"}
    return load_study(
        {
            "name": "posts",
            "unit": "nm",
            "parameters": {"diameter": {"min": 100, "max": 220, "shape": [9, 9]}},
            "materials": {"si": {"n": 3.5}},
            "cell": {
                "period": [350, 350],
                "array": {"shape": [9, 9], "readout": 100},
                "layers": [{"thickness": 300, "shapes": [shape]}],
            },
            "light": {"from": "below", "wavelengths": [800]},
            "outputs": ["transmittance", "field_xx"],
        }
    )


def post_outputs(point):
    field = point / 220 * np.exp(1j * point / 50)
    return {"transmittance_x": [0.5], "field_xx_re": field.real, "field_xx_im": field.imag}


def write(location, study, shards, rows, outputs=fin_outputs, seed=0):
    """Add shards of `rows` rows. Every seventh row is unconverged."""
    solver = SolverSpec("yee", study.settings("draft"))
    points = sample(study.space, shards * rows, "random", seed) if shards else []
    with open_writer(Folder.at(location), Header(study, solver, 1)) as writer:
        for at, point in enumerate(points, 1):
            writer.add(Row(point, outputs(point), at % 7 > 0, 0.1 * (at % 5), 1e-4))
            if at % rows == 0:
                writer.commit()


@contextmanager
def serving(root, token=None, paths=None):
    """Yields the server's URL. The path of each request is added to `paths`."""
    app = create_app(root, token)

    async def recorded(scope, receive, send):
        if paths is not None and scope["type"] == "http":
            paths.append(scope["path"])
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(recorded, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
