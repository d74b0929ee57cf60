"""Further moves of a final cloud, which show whether it lags behind the posterior."""

import numpy as np

from ppl_gibbs.support.arrays import Array

from .density import LIKELIHOOD
from .smc import Cloud, Plan, leap, move

_MOST_WATCHED = 8
_MOVES_A_ROUND = 3


def settle(plan: Plan, cloud: Cloud, rounds: int, rng: np.random.Generator) -> tuple[Cloud, Array]:
    """Also gives each particle's change in the quantities that lag most.

    These are the log likelihood and any latents that may be scales, in units of their spread.
    """
    route, stage = plan.route, plan.stages[-1]
    scales = route.density.scales

    def slow_quantities(cloud: Cloud) -> Array:
        points = route.chart.points(cloud.z)[:, scales[:_MOST_WATCHED]] if len(scales) else cloud.z[:, :0]
        return np.column_stack([cloud.terms[:, LIKELIHOOD], points])

    before = slow_quantities(cloud)
    for _ in range(rounds):
        cloud = leap(route, cloud, stage, rng)
        for _ in range(_MOVES_A_ROUND):
            cloud, _ = move(route, cloud, stage, plan.steps(stage), rng)
    after = slow_quantities(cloud)
    return cloud, np.nan_to_num((after - before) / after.std(axis=0), posinf=0, neginf=0)
