"""Nothing that JAX does in silence reaches a result, and a call leaves the process as it found it."""

import subprocess
import sys

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import zoo
from agreement import assert_right
from pytensor.raise_op import Assert
from scipy import stats

import ppl_gibbs as pg


def test_single_precision_outside_changes_nothing_inside():
    counts = [100_250, 99_700]
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 100, 0.001), observed=counts)
    truth = stats.nbinom.logpmf(counts, [100, 100 + counts[0]], [1 - 1 / 1.001, 1 - 1 / 2.001]).sum()
    results = []
    for is_double in (True, False):
        with jax.enable_x64(is_double):
            results.append(pg.evidence(model))
    assert results[0] == results[1]
    assert_right(results[1], truth, most_se=0.01)


LEAVES_NO_TRACE = """
import logging, threading, warnings
import jax, numpy as np, pymc as pm, pytensor, scipy.special, threadpoolctl
import ppl_gibbs as pg
from ppl_gibbs.checks.closed_form.jobs import beside_stock_smc

def state():
    threads = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return jax.config.jax_enable_x64, logging.getLogger("pymc").level, list(warnings.filters), threads

def counts(rows):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.arange(rows))
    return model

before = state()
calls = [threading.Thread(target=pg.evidence, args=(counts(rows),)) for rows in (3, 30)]
[call.start() for call in calls], [call.join() for call in calls]
pg.compare({"a": counts(3), "b": counts(3)})
beside_stock_smc(pg.Regression([[1.0]], [1.0], prior_sd=1, noise_sd=1), 0)
assert state() == before, (state(), before)
assert jax.numpy.ones(1).dtype == "float32"

# PyTensor's own JAX back end still gets the double precision that it counts on.
x = pytensor.tensor.dscalar()
assert pytensor.function([x], x + 1, mode="JAX")(1e-12) > 1
"""


def test_a_call_leaves_the_process_as_it_found_it():
    ended = subprocess.run([sys.executable, "-c", LEAVES_NO_TRACE], capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (0, False), ended.stderr


def in_a_loop(effect, codes):
    return pytensor.scan(lambda code, e: e[code], [codes], non_sequences=[effect], return_updates=False)


@pytest.mark.parametrize(
    "pick",
    [
        lambda effect, codes: effect[codes],
        lambda effect, codes: pm.Normal("own", effect[codes]),
        lambda effect, codes: pt.zeros(3)[codes].inc(effect),
        in_a_loop,
        lambda effect, codes: [pm.Deterministic("shown", effect[codes]), effect][1],
    ],
)
def test_an_index_out_of_range_is_named(pick, caplog):
    with pm.Model() as model:
        picked = pick(pm.Normal("effect", shape=3), pm.Data("group", np.array([1, 2, 3])))
        pm.Normal("y", picked, 1, observed=[0.5, 1, 1.5])
    with pytest.raises(pg.ModelError, match=r"'group'.*index (3 is )?out of bounds"):
        pg.evidence(model)
    assert not caplog.records


@pytest.mark.parametrize(
    "mean",
    [lambda t: pt.constant([0.0, 1, 2])[pt.floor(t).astype(int)], lambda t: Assert("too large")(t, t < 3)],
)
def test_an_index_or_an_assertion_that_fails_for_some_parameters_is_an_error(mean):
    def model(upper):
        with pm.Model() as built:
            pm.Normal("y", mean(pm.Uniform("t", 0, upper)), 1, observed=2)
        return built

    with pytest.raises(pg.ModelError, match="'y' is NaN"):
        pg.evidence(model(5))
    assert pg.evidence(model(2.99)).reliable


def test_a_zero_in_a_multiplier():
    rng, dose = np.random.default_rng(1), np.linspace(0, 3, 30)
    y = dose * rng.normal(size=30) + 0.3 * rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("tau") * pm.Normal("z", shape=30) * dose, 0.3, observed=y)

    def joint(tau):
        fit = stats.norm.logpdf(y[:, None], 0, np.hypot(dose[:, None] * tau, 0.3))
        return stats.halfnorm.logpdf(tau) + fit.sum(axis=0)

    assert_right(pg.evidence(model), zoo.integrate(joint, 0, 6))


def test_a_zero_under_a_root():
    dose, y = np.array([0, 0, 1, 2, 4.0]), np.array([0.1, -0.1, 0.4, 0.7, 0.8])
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt(dose * pm.Normal("t") ** 2), 1, observed=y)

    def joint(t):
        return stats.norm.logpdf(t) + stats.norm.logpdf(y[:, None], np.sqrt(dose[:, None] * t**2)).sum(axis=0)

    assert_right(pg.evidence(model), zoo.integrate(joint, -8, 8))


def test_a_wrapped_jax_function_runs_in_double_precision():
    with jax.enable_x64(False), pm.Model() as model:
        shifted = pytensor.wrap_jax(lambda t: (t + 1e9) - 1e9)
        pm.Normal("y", shifted(pm.Normal("t")), 1, observed=[0.5, 1, 1.5])
        result = pg.evidence(model)
        assert_right(result, -4.074963)
        assert len(np.unique(result.posterior["log_likelihood"]["y"])) > 100
