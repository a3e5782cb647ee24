"""Independent answers for flat stacks and one-dimensional gratings. No metafarm code is used.

Stacks come from `tmm`. Gratings come from a Fourier modal method with Li's inverse rule and with
adaptive spatial resolution: the coordinate across the lines is stretched at every wall, which makes
gold and silver converge with hundreds of terms instead of thousands.

A structure is a dict, with lengths in any one unit:
    period, lines: The period, and the axis ("x" or "y") that the lines run along.
    below, above: The half-spaces' materials.
    layers: Bottom to top, each as (thickness, material, strips). A strip is (centre, width,
        material), and later strips cover earlier ones.
    side, angle, polarization: The light, as in a study file.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import tmm

TERMS = (41, 61, 91, 137, 205, 307, 461)
SQUEEZE = 0.998  # at a wall, the stretched coordinate resolves 500 times more finely
SETTLED = 2e-3  # R and T of three successive truncations must lie within this


@dataclass(frozen=True)
class Answer:
    """t and r are along (x, y), scaled so that their squares are power. Orders are by number."""

    t: np.ndarray
    r: np.ndarray
    transmittance: float
    reflectance: float
    transmitted_orders: dict
    reflected_orders: dict


def converged_answer(structure, eps, wavelength, settled=SETTLED):
    """The answer, or None if it does not settle. `eps` maps each material to its permittivity."""
    if not any(strips for _, _, strips in structure["layers"]):
        return stack_answer(structure, eps, wavelength)
    # A truncation that cannot hold the travelling waves may stand still by accident.
    densest = max(np.sqrt(complex(value)).real for value in eps.values())
    fewest = 3 * densest * structure["period"] / wavelength
    powers = []
    for terms in (terms for terms in TERMS if terms > fewest):
        answer = grating_answer(structure, eps, wavelength, terms)
        powers.append((answer.transmittance, answer.reflectance))
        if len(powers) >= 3 and np.ptp(powers[-3:], axis=0).max() < settled:
            return answer
    return None


def stack_answer(structure, eps, wavelength):
    source, layers, end = _in_order_of_travel(structure)
    indices = np.sqrt([complex(eps[name]) for name in (source, *(x[1] for x in layers), end)])
    depths = [np.inf, *(layer[0] for layer in layers), np.inf]
    kind, unit = ("p", [1, 0]) if structure["polarization"] == "x" else ("s", [0, 1])
    found = tmm.coh_tmm(kind, indices, depths, np.radians(structure["angle"]), wavelength)
    # tmm gives the whole E, and signs a reflected p wave against its tangential part.
    r = -found["r"] if kind == "p" else found["r"]
    t = found["t"] * (np.cos(found["th_list"][-1]) if kind == "p" else 1)
    t = np.exp(1j * np.angle(t)) * np.sqrt(max(found["T"], 0))
    powers = float(found["T"]), float(found["R"])
    return Answer(t * np.array(unit), r * np.array(unit), *powers, {0: powers[0]}, {0: powers[1]})


def grating_answer(structure, eps, wavelength, terms):
    """The answer with an odd number of Fourier terms."""
    source, layers, end = _in_order_of_travel(structure)
    k0, along_y = 2 * np.pi / wavelength, structure["lines"] == "y"
    sideways = np.sqrt(eps[source]).real * np.sin(np.radians(structure["angle"]))
    ku, kv = (sideways, 0.0) if along_y else (0.0, sideways)
    lit = int((structure["polarization"] == "x") != along_y)  # 0 across the lines, 1 along them
    space = _Space(structure, k0, ku, kv, terms, [0, 1] if kv else [lit])

    # From the far side back, keep the fields (E, H) on a face for each wave that enters beyond it.
    e, h, _ = space.uniform_modes(eps[end])
    far_e, far_h, carry = e, h, np.eye(len(e))
    for thickness, fill, strips in reversed(layers):
        if strips:
            w, v, kz = space.modes([eps[name] for name in space.materials(fill, strips)])
        else:
            w, v, kz = space.uniform_modes(eps[fill])
        electric, magnetic = np.linalg.solve(w, e), np.linalg.solve(v, h)
        decay = np.exp(1j * kz * k0 * thickness)
        onward = np.linalg.solve((electric + magnetic) / 2, np.diag(decay))
        back = decay[:, None] * ((electric - magnetic) / 2 @ onward)
        e, h, carry = w + w @ back, v - v @ back, carry @ onward

    w, v, _ = space.uniform_modes(eps[source])
    incident = space.plane_wave(lit)
    entering = np.linalg.solve(w, incident)
    amounts = np.linalg.solve(np.linalg.solve(w, e) + np.linalg.solve(v, h), 2 * entering)
    power = np.vdot(incident, v @ entering).real
    leaving = carry @ amounts
    t, transmitted = space.orders(far_e @ leaving, eps[end], power)
    r, reflected = space.orders(e @ amounts - incident, eps[source], power)
    turn = 1 if along_y else -1
    return Answer(
        t[::turn],
        r[::turn],
        float(np.vdot(far_e @ leaving, far_h @ leaving).real / power),
        float(1 - np.vdot(e @ amounts, h @ amounts).real / power),
        transmitted,
        reflected,
    )


def _in_order_of_travel(structure):
    if structure["side"] == "below":
        return structure["below"], structure["layers"], structure["above"]
    return structure["above"], structure["layers"][::-1], structure["below"]


class _Space:
    """Fourier series in a coordinate s from 0 to 1, which runs slowly through each wall.

    Wavenumbers are in units of k0. A field is (E across, E along), of which only `parts` are kept,
    and its partner is (H along, −H across). Components across the lines carry a factor du/ds.
    """

    def __init__(self, structure, k0, ku, kv, terms, parts):
        self.period, self.kv, self.parts = structure["period"], kv, parts
        strips = [strip for layer in structure["layers"] for strip in layer[2]]
        edges = [(c + side * w / 2) / self.period % 1 for c, w, _ in strips for side in (-1, 1)]
        self.walls = np.unique(np.round(edges, 12) % 1)
        self.widths = np.diff(self.walls, append=self.walls[0] + 1)
        self.spans = np.sqrt(self.widths) / np.sqrt(self.widths).sum()
        self.starts = np.cumsum(self.spans) - self.spans
        self.numbers = np.arange(terms) - terms // 2
        self.bloch, self.spacing = ku, 2 * np.pi / (k0 * self.period)
        self.k = ku + self.spacing * self.numbers
        self.kept = np.hstack([np.arange(terms) + terms * part for part in parts])

        # In each interval, du/ds = mean − swing·cos(2π(s − start)/span).
        self.mean = self.widths / self.spans
        self.swing = self.mean - (1 - SQUEEZE) * self.mean.min()
        n = np.arange(1 - terms, terms)[:, None]
        x = n * self.spans
        shape = self.mean * np.sinc(x) + self.swing * (np.sinc(x - 1) + np.sinc(x + 1)) / 2
        self.series = self.spans * shape * np.exp(-2j * np.pi * n * (self.starts + self.spans / 2))
        self.stretch = self._toeplitz(np.ones(len(self.walls)))
        self.squeeze = np.linalg.inv(self.stretch)
        self.own_k, self.own_waves = scipy.linalg.eigh(np.diag(self.k), self.stretch)

    def _toeplitz(self, values):
        series = self.series @ np.asarray(values)
        return series[self.numbers[:, None] - self.numbers + len(self.numbers) - 1]

    def _join(self, blocks):
        return np.block([[blocks[i][j] for j in self.parts] for i in self.parts])

    def materials(self, fill, strips):
        middles = (self.walls + self.widths / 2) * self.period
        names = [fill] * len(middles)
        for centre, width, name in strips:
            inside = (middles - centre + width / 2) % self.period < width
            names = [name if covered else old for covered, old in zip(inside, names, strict=True)]
        return names

    def modes(self, eps):
        eps, kv, k = np.array(eps, complex), self.kv, self.k[:, None]
        direct, across = self._toeplitz(eps), np.linalg.inv(self._toeplitz(1 / eps))
        inverse, squeeze = np.linalg.inv(direct), self.squeeze
        p = self._join(
            [
                [self.stretch - k * inverse * k.T, -kv * k * inverse],
                [-kv * inverse * k.T, squeeze - kv**2 * inverse],
            ]
        )
        q = self._join(
            [
                [across - kv**2 * squeeze, kv * squeeze * k.T],
                [kv * k * squeeze, direct - k * squeeze * k.T],
            ]
        )
        squares, w = np.linalg.eig(p @ q)
        kz = np.sqrt(squares)
        kz = np.where(kz.imag < -1e-7 * abs(kz.real), -kz, kz)
        return w, q @ w / kz, kz

    def uniform_modes(self, eps):
        k, kv, along = self.own_k, self.kv, self.own_waves
        kz, across = np.sqrt(eps - k**2 - kv**2 + 1e-15j), self.stretch @ along
        w = self._join([[across, 0 * along], [0 * along, along]])
        v = self._join(
            [[along * (eps - kv**2), along * k * kv], [across * k * kv, across * (eps - k**2)]]
        )
        kz = np.tile(kz, len(self.parts))
        return w, v / kz, kz

    def _expand(self, orders):
        """The series of du/ds times each order, and of the order itself, as [2, term, order]."""
        s = (np.arange(8192) + 0.0) / 8192
        at = np.searchsorted(self.starts, s, side="right") - 1
        turn = 2 * np.pi * (s - self.starts[at]) / self.spans[at]
        swing = self.swing[at] * self.spans[at] / (2 * np.pi)
        u = self.walls[at] + self.mean[at] * (s - self.starts[at]) - swing * np.sin(turn)
        slope = self.mean[at] - self.swing[at] * np.cos(turn)
        bloch = self.bloch / self.spacing
        waves = np.exp(2j * np.pi * (np.outer(u, bloch + orders) - bloch * s[:, None]))
        return np.fft.fft([slope[:, None] * waves, waves], axis=1)[:, self.numbers] / len(s)

    def plane_wave(self, part):
        field = self._expand(np.zeros(1))[..., 0]
        field[1 - part] = 0
        return field.ravel()[self.kept]

    def orders(self, field, eps, incident_power):
        """The zeroth order's power amplitudes (across, along), and the power in orders −3 to 3."""
        numbers, whole = np.arange(-3, 4), np.zeros(2 * len(self.k), complex)
        whole[self.kept] = field
        eu, ev = np.einsum("ptm,pt->pm", self._expand(numbers)[::-1].conj(), whole.reshape(2, -1))
        k, kv = self.bloch + self.spacing * numbers, self.kv
        kz = np.sqrt(eps - k**2 - kv**2 + 1e-15j)
        power = ((eps * (abs(eu) ** 2 + abs(ev) ** 2) - abs(kv * eu - k * ev) ** 2) / kz).real
        admittance = (eps - np.array([kv, k[3]]) ** 2) / kz[3]
        zeroth = np.array([eu[3], ev[3]]) * np.sqrt(np.maximum(admittance.real, 0) / incident_power)
        return zeroth, dict(zip(numbers.tolist(), power / incident_power, strict=True))
