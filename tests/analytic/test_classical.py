import numpy as np
import pytest

import ppl_gibbs as pg


def test_certified_residual_sums_of_squares(nist, references):
    certified = {entry["name"]: entry.get("certified") for entry in references["evidences"]}
    for name, rank in [("longley", 7), ("filip", 11)]:
        fit = nist[name].classical()
        assert fit.k == rank
        assert fit.rss == pytest.approx(certified[f"nist_{name}"]["rss"], rel=1e-6)


def test_a_repeated_column_counts_once():
    problem = pg.Regression(np.repeat([[1], [2], [3], [4]], 2, axis=1), [1, 3, 2, 5], prior_sd=1, noise_sd=1)
    assert problem.exact().log_evidence == pytest.approx(-7.378732, abs=1e-6)
    assert problem.classical().bic_deviance == pytest.approx(11.437803, abs=1e-6)
    assert problem.sweep_widths(extra=["classical"])["k"].tolist() == [1, 1]


def test_a_saturated_fit_has_no_bic():
    problem = pg.Regression([[1, 0, 1], [0, 1, 1]], [1, 2], ridge=1, noise_sd=pg.VariancePrior(2, 1))
    row = problem.criteria().loc["BIC"]
    assert np.isnan(row["value"])
    assert not row["valid"]
    assert "undefined" in row["note"]


def test_the_scale_of_bic():
    fit = pg.Regression(np.ones((4, 1)), [2, 0, 3, 1], "poisson", prior_sd=1).classical()
    assert (fit.k, fit.n) == (1, 4)
    assert fit.bic_deviance == pytest.approx(13.490526, abs=1e-6)
    assert fit.bic == pytest.approx(13.490526 / 8)


def test_classes_have_one_fewer_set_of_weights():
    fit = pg.Regression(np.ones((6, 1)), list("aabbbc"), "categorical", prior_sd=1).classical()
    assert fit.k == 2
    assert fit.log_likelihood == pytest.approx(np.array([2, 3, 1]) @ np.log(np.array([2, 3, 1]) / 6))


@pytest.mark.parametrize(("y", "likelihood"), [([0, 0, 1, 1], "bernoulli"), ([0, 0, 0, 0], "poisson")])
def test_no_maximum_means_no_bic(y, likelihood):
    assert (
        "no maximum"
        in pg.Regression([[-2], [-1], [1], [2]], y, likelihood, prior_sd=1, intercept=True)
        .classical()
        .undefined
    )
