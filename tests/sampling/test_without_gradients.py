"""Whatever PyMC can evaluate gets an answer."""

import os
import threading
import time

import any_kind
import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from agreement import assert_right
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.from_pymc.equations import States, without_sensitivities
from ppl_gibbs.support import sharing
from ppl_gibbs.support.graphs import value_of
from ppl_gibbs.support.packing import pack, unpack
from ppl_gibbs.support.process import limited_cores


def black_box(function):
    return wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])(function)


def test_a_numpy_forward_model():
    case = any_kind.numpy_regression()
    result = pg.evidence(case.model)
    assert_right(result, case.log_evidence)
    assert result.diagnostics["route"] == "direct"
    assert result.posterior["log_likelihood"]["y"].shape == (4, 1000, 60)


def test_numpy_code_beside_a_discrete_latent_and_a_constraint():
    with pm.Model() as model:
        t = black_box(lambda t: 2 * t)(pm.Normal("t", shape=1))[0]
        pm.Potential("positive", pt.switch(t > 0, 0.0, -np.inf))
        pm.Normal("y", t * pm.Bernoulli("z", 0.5), 1, observed=1.0)
    on = stats.skewnorm.pdf(1, 2, scale=5**0.5)
    assert_right(pg.evidence(model, potentials={"positive": "prior"}), np.log((on + stats.norm.pdf(1)) / 2))


def test_a_differential_equation_is_solved_as_pymc_solves_it():
    equation = pm.ode.DifferentialEquation(
        lambda y, t, theta: [theta[0] * y[1] + pt.sin(t), -y[0]], [2, 3, 7], n_states=2, n_theta=1, t0=1
    )
    inputs = [pt.constant([1.0, 0.5]), pt.constant(np.array([2.0]))]
    theirs = equation(*inputs)
    (ours,) = without_sensitivities([theirs]).values()
    assert value_of(ours) == pytest.approx(value_of(theirs), abs=1e-5)


def test_a_solution_is_nan_once_the_solver_fails():
    equation = pm.ode.DifferentialEquation(lambda y, _, rate: rate * y**2, [1.0], n_states=1, n_theta=1)
    solve = States(equation)
    slow, explosive = (value_of(solve(*map(pt.constant, np.array([[1.0], [rate]])))) for rate in (0.5, 2))
    assert slow == pytest.approx(2, abs=1e-5)
    assert np.isnan(explosive)


def test_an_equation_that_explodes_over_the_whole_prior_is_named():
    equation = pm.ode.DifferentialEquation(lambda y, _, rate: rate * y**2, [1.0], n_states=1, n_theta=1)
    with pm.Model() as model:
        pm.Normal("y", equation(y0=[1.0], theta=[pm.Uniform("rate", 2, 3)]), 1, observed=[[1.0]])
    with pytest.raises(pg.ModelError, match="'y'"):
        pg.evidence(model)


def test_a_wrapped_local_function_can_travel():
    operation = unpack(pack(black_box(lambda t: 2 * t)))
    assert value_of(operation(pt.constant(np.array([1.5])))) == [3]


def test_an_invalid_parameter_voids_only_its_own_draw():
    with pm.Model() as model:
        pm.Normal("y", 0, black_box(np.copy)(pm.Normal("sd", 1, 1, shape=1)), observed=[1.0])
    sd, step = np.linspace(0.001, 9, 9000, retstep=True)
    assert_right(pg.evidence(model), np.log(stats.norm.pdf(sd, 1) @ stats.norm.pdf(1, 0, sd) * step))


def test_too_many_parameters_are_refused_by_the_term_at_fault():
    with pm.Model() as model:
        pm.Normal("y", black_box(np.sin)(pm.Normal("t", shape=25)), 1, observed=np.zeros(25))
    with pytest.raises(pg.ModelError, match=r"density of 'y'.*limit is 24"):
        pg.evidence(model)


def test_an_exception_in_the_users_code_is_named():
    def fussy(t):
        if t[0] > 2:
            raise OverflowError("too steep")
        return t

    with pm.Model() as model:
        pm.Normal("y", black_box(fussy)(pm.Normal("t", shape=1)), 1, observed=[0.0])
    with pytest.raises(pg.ModelError, match="OverflowError: too steep"):
        pg.evidence(model)


@pytest.mark.parametrize("can_travel", [True, False])
def test_slow_calls_are_shared_with_another_process_if_they_can_travel(can_travel, monkeypatch):
    monkeypatch.setattr(sharing, "_SECONDS_TO_START", 0)
    held = None if can_travel else threading.Lock()

    def slow(rows):
        time.sleep(0.02)
        return np.c_[rows, np.full(len(rows), os.getpid() * (held is not rows))]

    with limited_cores(2):
        shared = sharing.Shared(slow)
    for _ in range(3000 if can_travel else 3):
        results = shared(np.arange(5))
        assert results[:, 0].tolist() == [0, 1, 2, 3, 4]
        if len(set(results[:, 1])) > 1:
            break
    assert len(set(results[:, 1])) == 1 + can_travel


def test_the_incomplete_beta_function_has_derivatives_in_its_shapes():
    with pm.Model() as model:
        pm.Censored("y", pm.StudentT.dist(pm.Gamma("nu", 3, 1)), lower=None, upper=2, observed=[0.4, 2, 2])
    nu, step = np.linspace(0.005, 30, 3000, retstep=True)
    heights = stats.gamma.logpdf(nu, 3) + stats.t.logpdf(0.4, nu) + 2 * stats.t.logsf(2, nu)
    result = pg.evidence(model)
    assert_right(result, special.logsumexp(heights) + np.log(step))
    assert result.diagnostics["route"] == "fitted"


def test_an_interpolated_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Interpolated("t", np.array([-1.0, 0, 3]), np.array([0.0, 2, 0])), 1, observed=0.5)
    t, step = np.linspace(-1, 3, 4001, retstep=True)
    assert_right(pg.evidence(model), np.log(stats.triang.pdf(t, 0.25, -1, 4) @ stats.norm.pdf(0.5, t) * step))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_sparse_design(side):
    design, y = np.triu(np.arange(12.0).reshape(4, 3) / 8), np.array([0.1, 0.4, 1, 0.7])
    with pm.Model() as model:
        w = pm.Normal("w", shape=3)
        if side == "left":
            mean = pytensor.sparse.structured_dot(scipy.sparse.csr_matrix(design), w[:, None])[:, 0]
        else:
            mean = pytensor.sparse.dot(w, pytensor.sparse.as_sparse(scipy.sparse.csc_matrix(design.T)))
        pm.Normal("y", pm.Deterministic("mean", mean), observed=y)
    result = pg.evidence(model)
    assert_right(result, stats.multivariate_normal(cov=np.eye(4) + design @ design.T).logpdf(y))
    draws = result.posterior["posterior"]
    assert draws["mean"].values == pytest.approx(draws["w"].values @ design.T)


def test_named_dimensions_whose_lengths_come_from_coordinates():
    import pymc.dims as pmd

    y = np.array([0.5, 1, 1.5])
    with pm.Model(coords={"g": list("abc")}) as model:
        pmd.Normal("y", pmd.Normal("u", 0, 1, dims="g"), 1, observed=pmd.as_xtensor(y, dims=("g",)), dims="g")
    result = pg.evidence(model)
    assert_right(result, stats.norm.logpdf(y, 0, 2**0.5).sum())
    assert list(result.posterior["posterior"]["u"]["g"]) == list("abc")
