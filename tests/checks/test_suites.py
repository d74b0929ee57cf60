import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from corruption import assert_each_side_matters
from hypothesis import given
from hypothesis import strategies as st

import ppl_gibbs as pg
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.checks.samplers.methods import understood
from ppl_gibbs.checks.suite import Suite
from ppl_gibbs.comparison.judge import Judge, planted, verdict


def failures(report):
    return [check for check in report.checks if check.status != "pass"]


@pytest.fixture
def suites(monkeypatch):
    """Every suite that the test runs."""
    started, run = [], Suite.run
    monkeypatch.setattr(Suite, "run", lambda suite, *rest: started.append(suite) or run(suite, *rest))
    return started


def test_the_default_suite(run_cli, suites, monkeypatch):
    """`make report`, which CI runs too, has it at full size."""
    monkeypatch.setattr(
        "ppl_gibbs.checks.closed_form.suite._DRAWS_BY_SIZE", {25: 300, 50: 200, 100: 120, 200: 80}
    )
    status, printed = run_cli("validate", "--n=40", "--widths=10,80", "--set=peers=false", "--workers=1")
    assert (status, "all 10 planted faults were caught" in printed) == (0, True), printed
    assert_each_side_matters(*suites)
    report = pg.Report.read("ppl-gibbs-report")
    assert len(set(report.seeds.values())) == len(report.seeds)
    checks = {check.name: check for check in report.checks}
    check = checks["SMC, p = 80: log Z"]
    moved = (
        GibbsPosterior(suites[0].focus, 40 * (1 + check.smallest_beta_error)).log_partition - check.expected
    )
    assert abs(moved) == pytest.approx(check.tolerance, rel=0.01)


def assert_the_folder_is_complete(run_cli, tmp_path):
    results = json.loads((tmp_path / "out/results.json").read_text(), parse_constant=pytest.fail)
    assert results["format"] == 1
    assert all(
        {"name", "status", "measured", "expected", "tolerance"} <= set(check) for check in results["checks"]
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "http" not in page.replace("data:image/png;base64,", " ").split("<body>")[0]
    assert page.count("<img") == page.count('src="data:image/png')
    (tmp_path / "out/report.html").unlink()
    run_cli("report", "out")
    assert (tmp_path / "out/report.html").read_text().count("<img") == page.count("<img")


def test_options_override_a_study_file(run_cli, tmp_path, monkeypatch, suites):
    monkeypatch.setattr(pg.Runner, "run", lambda *_: pg.Regression([], []))  # Ends the run with an error.
    (tmp_path / "study.toml").write_text(
        '\ufeffn = 30\nridge = 1.0\nwidths = [10, 45]\nactivation = "Tanh"\n'
    )
    assert run_cli("validate", "study.toml", "--ridge", "0.05")[0] == 2
    assert [(problem.n, problem.p, problem.ridge) for problem in suites[0].problems] == [
        (30, 10, 0.05),
        (30, 45, 0.05),
    ]
    assert suites[0].settings["activation"] == "tanh"


def test_a_users_own_raw_data(nist):
    report = nist["longley"].validate(beta=10)
    assert not failures(report)


def test_a_wrong_formula_fails_the_suite(monkeypatch):
    from ppl_gibbs.analytic import gibbs

    right = gibbs.free_energy
    monkeypatch.setattr(
        gibbs,
        "free_energy",
        lambda *arguments: (terms := right(*arguments)) | {"log_partition": terms["log_partition"] + 0.05},
    )
    report = pg.Regression(
        *pg.Experiment(10, d=40).sample(30), ridge=0.05, noise_sd=0.3, intercept=True
    ).validate(workers=1)
    assert not report.ok
    assert "SMC, p = 10: log Z" in [check.name for check in failures(report)]


def test_the_likelihoods_suite(suites):
    report = pg.validate("likelihoods", likelihoods=["poisson"], n=40, p=50, simulations=40, workers=1)
    assert not failures(report)
    assert sum(check.name.startswith("planted") for check in report.checks) == 4
    assert_each_side_matters(*suites)


def test_a_users_own_counts_are_held_three_ways(suites):
    features, y = pg.Experiment(4, d=10, likelihood="poisson").sample(60)
    report = pg.Regression(features, y, "poisson", prior_sd=0.5, intercept=True).validate(workers=1)
    names = {check.name for check in report.checks}
    assert {"expectation propagation: log Z", "the limit, on look-alike data: BIC⁺"} <= names
    assert_each_side_matters(*suites)


def test_a_sampler_without_its_metropolis_step_fails_the_scoreboard(run_cli, tmp_path, suites):
    page = (Path(__file__).parents[2] / "docs/samplers.md").read_text()
    code = re.search(r"my_sampler.py\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "unadjusted.py").write_text(code.replace("METROPOLIS = True", "METROPOLIS = False"))
    (tmp_path / "study.toml").write_text(
        'suite = "samplers"\nn = 20\nruns = 1\nmethods = ["unadjusted.py", "nutpie", "ppl-gibbs", "laplace"]'
    )
    status, printed = run_cli("validate", "study.toml", "--widths=30", "--workers=1", "--out=out")
    report = pg.Report.read("out")
    assert_the_folder_is_complete(run_cli, tmp_path)
    verdicts = {row[0]: row[1:] for row in report.headline[0].rows}
    assert status == 1, printed
    assert verdicts["unadjusted.py"][0] == "fail"
    assert verdicts["nutpie"] == verdicts["ppl-gibbs"] == ["pass", "pass"]
    assert verdicts["laplace"] == ["pass", "fail"]
    assert {check.name.split(",")[0] for check in failures(report)} == {"unadjusted.py"}
    del suites[0].methods["unadjusted.py"]
    assert_each_side_matters(*suites)


@pytest.mark.parametrize("returned", [None, "text", {}, np.zeros((100, 4)), np.zeros((2, 3)), (1.0, -1.0)])
def test_a_method_that_returns_something_else_is_told_so(returned):
    with pytest.raises(pg.InputError, match="mine must return draws of 'w'"):
        understood(returned, 3, "mine")


def test_the_paper_suite(tmp_path, suites):
    settings = {"n": 30, "d": 60, "widest": 90, "teacher_width": 60, "seeds": 30, "classification_seeds": 1}
    report = pg.validate("paper", tmp_path, workers=1, **settings)
    assert not failures(report)
    assert_each_side_matters(*suites)
    assert {"figure-1-logistic", "figure-2-poisson"} <= report.figures.keys()
    verdicts = {finding.claim.split(",")[0].split(":")[0]: finding.verdict for finding in report.findings}
    assert (verdicts["The activation hardly matters"], verdicts["Proposition 2"]) == ("fails", "holds")
    assert (tmp_path / "figures/figure-3.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "figures/figure-5-prior.csv").read_text().startswith("panel,series,x,y")
    _, axes = plt.subplots(1, 2)
    pg.Report.read(tmp_path).figure("figure-1-linear", axes)
    assert axes[1].get_title() == "Criteria"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"widht": [5]}, "'widht'. Did you mean 'widths'"),
        ({"n": -3}, "n cannot be -3"),
        ({"ridge": 0}, "ridge cannot be 0"),
        ({"activation": "swish"}, "activation cannot be 'swish'"),
        ({"widths": [5, 10**7]}, "widths cannot be 10000000"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(pg.InputError, match=message):
        pg.validate(**settings)


@given(st.floats(-20, 20), st.floats(0.01, 1))
def test_wrong_is_kept_apart_from_cannot_tell(deviation, se):
    check = Judge(10).near("x", 1 + deviation * se, 1, se, threshold=4.5, most_se=0.5)
    if abs(abs(deviation) - 4.5) > 1e-6:
        assert check.status == ("fail" if abs(deviation) > 4.5 else "inconclusive" if se > 0.5 else "pass")
        assert (
            Judge(10).worst("x", [0, deviation * se], 0, [0.01, se], (), 4.5, most_se=0.5).status
            == check.status
        )
    assert verdict([check])["ok"] == (check.status == "pass")
    assert (planted("fault", [check]).status == "pass") == (check.status == "fail")


def test_thresholds_give_the_stated_false_alarm_rate():
    judge, draws = Judge(1), np.random.default_rng(0).standard_t(9, (200_000, 5))
    alarms = np.sum(np.abs(draws).max(axis=1) > judge.threshold(9, comparisons=5))
    assert abs(alarms - 200) < 5 * np.sqrt(200)
