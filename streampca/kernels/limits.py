"""Control limits for Hotelling's T² and for the squared residual Q."""

from __future__ import annotations

import numpy as np
import scipy.special

from streampca.kernels.buffers import Array


def t2_limit(k: int, n: float, confidence: float) -> float:
    """For a new sample, T² follows a scaled F distribution (Tracy, Young and Mason 1992)."""
    if not 0 < k < n:
        return np.inf
    return float(k * (n - 1) * (n + 1) / (n * (n - k)) * scipy.special.fdtri(k, n - k, confidence))


def q_limit(kept: Array, trace: float, rest_squares: float, rank: int, confidence: float) -> float:
    """A scaled χ² with the mean and variance that the other eigenvalues give Q (Box 1954)."""
    rounding = 1e-10 * trace
    if (total := trace - float(kept.sum())) <= rounding:
        return rounding
    # Their squares lie between those of a flat spectrum and those of the steepest one possible.
    flat, steep = total**2 / max(rank - len(kept), 1), total * min(total, kept.min(initial=total))
    spread = max(np.fmin(rest_squares, steep), flat)
    return float(spread / total * scipy.special.chdtri(total**2 / spread, 1 - confidence))
