"""The Monte Carlo half, on plain functions."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from agreement import assert_near
from scipy import special, stats

from ppl_gibbs.sampling.monte_carlo.charts import Diagonal
from ppl_gibbs.sampling.monte_carlo.cost import Cost
from ppl_gibbs.sampling.monte_carlo.density import Density
from ppl_gibbs.sampling.monte_carlo.effort import Effort
from ppl_gibbs.sampling.monte_carlo.replicates import Replicates
from ppl_gibbs.sampling.monte_carlo.sampler import Sampler
from ppl_gibbs.sampling.monte_carlo.smc import Route, pilot
from ppl_gibbs.sampling.monte_carlo.survey import FITTED
from ppl_gibbs.sampling.target import Layout, Target

POSTERIOR = np.array([1.0, 1, 1, 0])


class SkewNormal(Target):
    """A standard normal prior and the likelihood Φ(slope x) in each coordinate, whose mean is one half."""

    def __init__(self, size, slope, has_gradient):
        self.layout, self.has_gradient, self._slope = Layout(((size,),), ("x",)), has_gradient, slope

    def log_terms(self, x):
        log_cdf = jax.scipy.special.log_ndtr if self.has_gradient else special.log_ndtr
        return -(x @ x + x.size * np.log(2 * np.pi)) / 2, 0.0, log_cdf(self._slope * x).sum()

    def draw_prior(self, count, rng):
        return rng.standard_normal((count, self.layout.size))


@pytest.mark.parametrize("route", ["auto", "prior"])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_a_plain_function(has_gradient, route):
    rng = np.random.default_rng(0)
    answer, draw = Sampler(SkewNormal(4, 3.0, has_gradient), rng, route=route).integrate(POSTERIOR)
    assert not answer.reasons
    assert_near(answer.log_z, answer.se, 4 * np.log(0.5), 0.05)
    # Resampling leaves at least a thousand independent values.
    assert_near(draw(500, rng).mean(), stats.skewnorm.std(3) / np.sqrt(1000), stats.skewnorm.mean(3), 0.05)


def test_a_fit_need_not_be_dense():
    size, rng = 8000, np.random.default_rng(0)
    target = SkewNormal(size, 0.3, True)
    density, moments = Density(target, Cost(target), Effort(), is_dense=False), stats.skewnorm.stats(0.3)
    chart = Diagonal(np.full(size, moments[0]), np.full(size, np.sqrt(moments[1])))
    route = Route(density, chart, density.non_centred, np.stack([FITTED, POSTERIOR]), target.draw_prior)
    replicates = Replicates([pilot(route, 256, rng, 0.4)[0]], None, 256, rng)
    replicates.extend(8)
    assert_near(replicates.summary["log_z"], replicates.summary["se"], size * np.log(0.5), 0.02)


def test_it_loads_no_pymc():
    script = (
        "import sys, ppl_gibbs.sampling.monte_carlo.sampler; print({'pymc', 'pytensor'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
