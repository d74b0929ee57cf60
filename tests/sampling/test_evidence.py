import copy
import gc

import arviz as az
import jax.monitoring
import numpy as np
import psutil
import pymc as pm
import pytest
import xarray as xr
import zoo
from agreement import STANDARD_ERRORS, assert_near, assert_right
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppl_gibbs as pg
from ppl_gibbs.sampling.monte_carlo import smc
from ppl_gibbs.sampling.prepared import PreparedModel
from ppl_gibbs.support.process import limited_cores


@pytest.mark.parametrize("name", zoo.ALL)
def test_known_answers(name):
    case = zoo.ALL[name]()
    assert_right(pg.evidence(case.model, **case.options), case.log_evidence)


@pytest.mark.parametrize(
    ("build", "d"), [(zoo.rotated_scales, 10), (zoo.rotated_scales, 32), (zoo.separate_modes, 4)]
)
def test_known_answers_in_other_dimensions(build, d):
    case = build(d)
    assert_right(pg.evidence(case.model, **case.options), case.log_evidence)


@pytest.mark.parametrize(("build", "kl"), [(zoo.normal_mean, 0.599397), (zoo.prior_against_data, 200.096574)])
def test_kl(build, kl):
    result = pg.evidence(build().model)
    assert_near(result.kl, result.kl_se, kl, 0.4)


@settings(max_examples=15)
@given(st.floats(0.3, 30), st.floats(0.01, 100), st.lists(st.integers(0, 50), min_size=4, max_size=4))
def test_any_gamma_poisson_model(shape, rate, counts):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, rate), observed=counts)
    chain_rule = [
        stats.nbinom.logpmf(y, shape + sum(counts[:i]), 1 - 1 / (rate + i + 1)) for i, y in enumerate(counts)
    ]
    assert_right(pg.evidence(model), sum(chain_rule))


@pytest.mark.parametrize(
    "name", ["poisson_rate", "ordered_means", "prior_potential", "centred_eight_schools", "uniform_bound"]
)
def test_the_route_from_the_prior(name):
    case = zoo.ALL[name]()
    result = pg.evidence(case.model, route="prior", path=True, **case.options)
    assert_right(result, case.log_evidence)
    assert_near(result.path["log_partition"].iloc[-1], result.path["se"].iloc[-1], case.log_evidence, 0.1)


def test_tempering_alone_notices_a_narrow_mode_that_it_passes_by():
    case = zoo.modes_of_unequal_width()
    result = pg.evidence(case.model, route="prior", **case.options)
    assert not result.reliable or abs(result.log_evidence - case.log_evidence) <= STANDARD_ERRORS * result.se


def test_the_path_follows_the_closed_form():
    problem = pg.Regression(*pg.Experiment(30, d=20).sample(15), ridge=0.05, noise_sd=0.3)
    path = problem.evidence(beta=40, path=True).path
    exact = problem.sweep_beta(path["beta"]).reset_index(drop=True)
    assert path["beta"].iloc[-1] == pytest.approx(40)
    assert path["se"].max() < 0.1
    for ours, theirs, se in [
        ("log_partition", "log_partition", "se"),
        ("kl", "kl", "kl_se"),
        ("risk", "expected_risk", "risk_se"),
    ]:
        # Many points with 15 degrees of freedom each.
        assert np.abs((path[ours] - exact[theirs]) / path[se]).max() < 1.5 * STANDARD_ERRORS


def test_a_poor_fit_needs_correct_moves(monkeypatch):
    case = zoo.rotated_scales(10)
    result = PreparedModel(case.model).run("poor fit")
    assert result.diagnostics["resamplings"] >= 1
    assert_right(result, case.log_evidence)

    def always_accepting(route, cloud, stage, steps, rng):
        z = cloud.z + 0.3 * rng.standard_normal(cloud.z.shape)
        return cloud._replace(z=z, terms=route.density.evaluate(route.tempered(stage.weights), z).terms), 1.0

    monkeypatch.setattr(smc, "move", always_accepting)
    with pytest.raises(AssertionError):
        assert_right(PreparedModel(case.model, budget=10**6).run("poor fit"), case.log_evidence)


def test_a_small_budget_is_not_reliable_and_says_so_everywhere():
    result = pg.evidence(zoo.sign_symmetries().model, budget=1000)
    assert not result.reliable
    assert "`budget`" in " ".join(result.reasons)
    for text in (repr(result), result._repr_html_(), result.plot().get_title()):
        assert "NOT RELIABLE" in text
    table = pg.compare({"only": result}, loo=False)
    assert not table["reliable"].any()
    assert not table["ranking_reliable"].any()


def test_work_grows_to_meet_the_target():
    case = zoo.dirichlet_counts()
    assert_right(pg.evidence(case.model, target_se=0.001), case.log_evidence, most_se=0.001)


def test_the_seed_alone_fixes_the_numbers():
    model = zoo.rotated_scales(100).model
    with limited_cores(1):
        serial = pg.evidence(model, seed=3)
    assert serial == pg.evidence(model, seed=3)
    assert serial.kl != pg.evidence(model, seed=4).kl


def test_another_temperature_has_no_evidence():
    result = pg.evidence(zoo.normal_mean().model, beta=3 / np.log(3))
    assert_near(-result.fit * np.log(3), result.fit_se * np.log(3), 3.516655, 0.03)
    with pytest.raises(AttributeError, match="log_partition"):
        _ = result.log_evidence


def test_saving(tmp_path):
    result = pg.evidence(zoo.centred_eight_schools().model, path=True)
    result.save(tmp_path / "result.nc")
    loaded = pg.load(tmp_path / "result.nc")
    assert loaded == result == copy.deepcopy(result)
    assert len(az.summary(loaded.posterior)) == 10
    assert az.loo(az.from_netcdf(tmp_path / "result.nc")).elpd < 0
    (tmp_path / "cut.nc").write_bytes((tmp_path / "result.nc").read_bytes()[:5000])
    with pytest.raises(pg.InputError, match="damaged"):
        pg.load(tmp_path / "cut.nc")
    xr.DataTree(xr.Dataset(attrs={"kind": "evidence", "format": 99})).to_netcdf(tmp_path / "later.nc")
    with pytest.raises(pg.InputError, match="format 99"):
        pg.load(tmp_path / "later.nc")


def _sampled(model):
    return pm.sample(
        500, tune=300, chains=2, cores=1, model=model, random_seed=0, progressbar=False, nuts_sampler="nutpie"
    )


def _counts(prior_rate=1, counts=(2, 0, 3, 1)):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, prior_rate), observed=counts)
    return model


def test_reusing_a_posterior():
    tree = _sampled(_counts())
    result = pg.evidence(_counts(), posterior=tree)
    assert_right(result, -6.835249)
    assert not result.notes
    for model, sign in [
        (_counts(prior_rate=1.5), "log densities"),
        (_counts(counts=(2, 0, 3, 2)), "other observations"),
        (zoo.normal_mean().model, "no draws of 't'"),
    ]:
        with pytest.raises(pg.ModelError, match=sign):
            pg.evidence(model, posterior=tree)
    with pytest.raises(pg.ModelError, match="gradients"):
        pg.evidence(_counts(prior_rate=6), posterior=tree.drop_nodes("sample_stats"))


def test_a_posterior_of_one_mode_is_noticed():
    case = zoo.separate_modes(4)
    draws = np.random.default_rng(0).normal(-25 / 26, 26**-0.5, (2, 500, 4))
    result = pg.evidence(case.model, posterior=az.from_dict({"posterior": {"t": draws}}), **case.options)
    assert_right(result, case.log_evidence)
    assert "another mode" in result.notes[0]


def _logistic(seed):
    rng = np.random.default_rng(seed)
    return pg.Regression(
        rng.normal(size=(30, 3)), rng.integers(0, 2, 30), "bernoulli", prior_sd=rng.uniform(2.1, 3)
    ).model()


def test_new_data_need_no_compilation_and_memory_stays_flat():
    compilations = []
    pg.evidence(_logistic(0))
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append("backend_compile" in event)
    )
    sizes = []
    for seed in range(1, 61):
        pg.evidence(_logistic(seed), route="fitted")
        if seed in (20, 60):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
    assert not any(compilations)
    assert sizes[1] - sizes[0] < 10e6
    pg.evidence(pg.Regression(np.ones((17, 2)), np.ones(17), "bernoulli", prior_sd=3).model())
    assert any(compilations)
