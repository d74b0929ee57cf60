"""The whole list is run by validation/distributions.py."""

import distributions
import pymc as pm
import pytest


def test_the_list_has_every_distribution_that_pymc_exports():
    assert set(pm.distributions.__all__) == {
        *distributions.SCALAR,
        *distributions.VECTOR,
        *distributions.OTHERS,
    }


@pytest.mark.parametrize("case", [("Rice", "likelihood"), ("Binomial", "prior"), ("Gamma", "truncated")])
def test_the_evidence_is_that_of_pymcs_own_density(case):
    assert distributions.outcome(*case)["status"] == "right"
