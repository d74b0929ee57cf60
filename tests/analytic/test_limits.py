import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from ppl_gibbs import limits
from ppl_gibbs.problem.features import moments


def test_reference_values(references):
    for row in references["golden"]["marchenko_pastur"]["grid"]:
        for limit in (
            limits.theorem_1(row["r"], row["lambda"]),
            limits.lemma_3(row["r"], row["lambda"], moments("quadratic"), 2),
        ):
            for name, value in limit._asdict().items():
                assert value == pytest.approx(float(row[name]), rel=1e-10, abs=0), (row, name)


@given(st.floats(0.1, 5).filter(lambda r: abs(r - 1) > 0.05), st.floats(0.01, 100))
def test_transforms_are_integrals_of_the_density(r, gamma):
    def mean(function):
        edges = (1 - np.sqrt(r)) ** 2, (1 + np.sqrt(r)) ** 2
        return integrate.quad(lambda x: function(x) * limits.marchenko_pastur(x, r), *edges)[0] + max(
            1 - 1 / r, 0
        ) * function(0)

    assert limits.eta_transform(gamma, r) == pytest.approx(mean(lambda x: 1 / (1 + gamma * x)), rel=1e-6)
    assert limits.shannon_transform(gamma, r) == pytest.approx(mean(lambda x: np.log1p(gamma * x)), rel=1e-6)


@pytest.mark.parametrize(
    ("activation", "standardise", "simulated"),
    [("relu", False, 1.246), ("relu", True, 1.693), ("tanh", False, 1.264), ("sigmoid", False, 0.512)],
)
def test_lemma_3_at_the_papers_settings(activation, standardise, simulated):
    limit = limits.lemma_3(1, 0.005, moments(activation, standardise), 2, n=200)
    # Means of 30 simulations at n = 200, where the limit's own finite-size error is about 1/n.
    assert limit.covariance_term == pytest.approx(simulated, abs=1.5 / 200)


@pytest.mark.parametrize(
    ("activation", "r", "phi"), [("relu", 0.5, 2), ("tanh", 2, 0.5), ("quadratic", 0.3, 1)]
)
def test_lemma_3_density_integrates_to_its_limit(activation, r, phi):
    x = np.geomspace(1e-5, 50, 20_000)
    density = limits.lemma_3_density(x, r, moments(activation), phi)
    assert np.trapezoid(density, x) == pytest.approx(min(1, 1 / r), abs=1e-3)
    assert r * np.trapezoid(density * np.log1p(x / 0.1), x) == pytest.approx(
        limits.lemma_3(r, 0.1, moments(activation), phi).V, rel=1e-3
    )
