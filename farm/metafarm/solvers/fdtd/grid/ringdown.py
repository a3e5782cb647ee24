"""Finds the spectrum of signals that are still ringing.

Once the source is off, every trace is a sum of the same decaying modes, so each sample is a fixed
linear combination of those before it. That linear prediction gives the rest of the Fourier sum in
closed form, and a resonance is resolved without waiting for it to die away.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from metafarm.common.arrays import Complex, Real

MAX_WINDOW = 900  # the most samples, from the end, that the prediction is fitted to
NOISE = 3e-7  # the rounding noise of float32 stepping, as a share of the peak signal


def fourier_weights(traces: Complex, quiet_from: int, turns: Real) -> Complex:
    """Return W such that `W @ traces` is Σ exp(i·turns·n) traces[n] over all n, future ones too.

    Args:
        traces: [sample, channel]. W serves any other probe of the same run as well.
        quiet_from: The first sample that the source no longer drives.
        turns: Each frequency's phase advance per sample.
    """
    count = len(traces)
    powers = np.empty((len(turns), count), complex)
    powers[:, 0], powers[:, 1:] = 1, np.exp(1j * turns)[:, None]
    np.cumprod(powers, axis=1, out=powers)
    recurrence = _recurrence(
        traces[max(quiet_from, count - MAX_WINDOW) :], float(abs(traces).max())
    )
    order = len(recurrence)
    # A sample j steps from the end feeds the future through every lag from j up.
    feeds = np.cumsum(recurrence * powers[:, order:0:-1], axis=1)
    powers[:, count - order :] *= 1 + feeds / (1 - feeds[:, -1:])
    return powers


def _recurrence(window: Complex, peak: float) -> Complex:
    """Least-squares coefficients, oldest sample first, that predict the next sample."""
    window = window.astype(np.result_type(window, np.float64))
    count = len(window)
    order = count // 2
    products = window.conj() @ window.T
    # Summing along diagonals gives the normal equations of all shifted windows at once.
    shifted = sliding_window_view(products, (order + 1, order + 1))
    normal = np.einsum("iijk->jk", shifted)
    ridge = (NOISE * peak) ** 2 * (count - order) + 1e-15 * abs(normal).max() * order
    return np.linalg.solve(normal[:-1, :-1] + ridge * np.eye(order), normal[:-1, -1])
