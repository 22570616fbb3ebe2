"""The information that the thumbnail of a reference (a stored picture) has on a cue, in nats.

Differences between neighbouring pixels are heavy-tailed, so coding a difference `a` costs about
log(1 + |a|). Knowing the reference's difference `b` lowers that to log(1 + |a − b|). The saving is
the evidence. It needs no noise level, and it ranks a faint sky and sharp text alike.
"""

import numpy as np

from cliste_cli.compilation import jit_helper

CODING_COST = np.log1p(np.arange(2048)).astype(np.float32)  # nats, by absolute difference
PRIOR_EVIDENCE = 20.0  # nats granted to every position, so that a blank cue is ranked by its colour


@jit_helper
def compute_saving(query_difference: int | np.int64, reference_difference: int | np.int64) -> float:
    """Return the nats that `reference_difference` saves on `query_difference`; at least −1."""
    residual = np.int64(query_difference - reference_difference)
    saving: float = CODING_COST[abs(np.int64(query_difference))] - CODING_COST[abs(residual)]
    return max(saving, -1.0)
