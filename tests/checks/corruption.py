"""Corrupt each side of each check in a finished suite, and see the check fail."""

import copy
import re
from unittest import mock

import numpy as np

from ppl_gibbs.checks.closed_form import suite as closed_form
from ppl_gibbs.checks.paper import suite as paper
from ppl_gibbs.report.record import Check


def _shifted(value, keys, shift):
    if not keys:
        return (np.array(value, float) + shift).tolist()
    if isinstance(value, list):
        return [_shifted(item, keys, shift) for item in value]
    return {
        key: _shifted(item, keys[1:], shift) if keys[0] in (key, "*") else item for key, item in value.items()
    }


def _several(jobs, *paths, shift=100):
    def corrupt(suite):
        changed, totals = dict(suite.results), {"limit.kl": suite.settings.get("n")}  # It is not per row.
        for name in filter(re.compile(jobs).match, changed):
            for path in paths:
                changed[name] = _shifted(changed[name], path.split("."), shift * totals.get(path, 1))
        return mock.patch.object(suite, "results", changed)

    return corrupt


def result(jobs, path, shift=5):
    """Add to a stored number of the jobs whose names match."""
    return _several(jobs, path, shift=shift)


def formula(module, name, change):
    """Change what a function, which the suite calls as it judges, returns."""
    right = getattr(module, name)
    return lambda _: mock.patch.object(module, name, lambda *arguments: change(right(*arguments)))


def _other_known_answer(suite):
    samplers = getattr(suite, "samplers", suite)
    return mock.patch.object(samplers, "known", (samplers.known[0] + 5, 0))


def _with_growing_kl(suite):
    results = copy.deepcopy(suite.results)
    for name in ("independent", "dependent"):
        results["classical limit"][name] = 2 * np.array(results["classical limit"][name])
    return mock.patch.object(suite, "results", results)


def _limit(jobs):
    return [result(jobs, "simulated.*"), result(jobs, "limit.*")]


# By the check's name: its sides. Where there is only one, the other is a constant of the theory.
SIDES = {
    r"SMC on a coarse plan: log Z": [result("faults in", "runs.*.log_z"), result("faults in", "log_z")],
    r"SMC on a coarse plan: mean": [
        result("faults in", "runs.*.likelihood"),
        result("faults in", "likelihood"),
    ],
    r"(SMC|evidence).*: log Z": [result("SMC|evidence", "log_partition"), result("SMC|evidence", "exact")],
    r"(SMC|evidence).*: KL": [result("SMC|evidence", "kl"), result("SMC|evidence", "exact_kl")],
    r"NUTS.*: diagnostics": [result("NUTS", "diagnostics.rhat")],
    r"NUTS, .*: (posterior|untouched|latent)": [
        result("NUTS", "moments.*.sampled"),
        result("NUTS", "moments.*.exact"),
    ],
    r"NUTS, .*: expected risk": [result("NUTS", "fit.mean"), result("NUTS", "exact_risk")],
    r"along β": [
        _several("SMC from the prior", "path.log_partition", "path.kl", "path.risk"),
        formula(closed_form, "exact_grid", lambda table: table + 5),
    ],
    r"Proposition 1": [
        result("SMC from a poor", "log_partition", 50),
        result("SMC from the prior", "kl", 50),
        result("NUTS", "fit.mean"),
    ],
    r"Theorem 1": [
        result("Theorem 1", "terms"),
        lambda suite: mock.patch.object(suite, "limit", suite.limit + 1),
    ],
    r"the two routes": [
        result("the default", "log_partition"),
        result("SMC from the prior", "log_partition"),
    ],
    r".* against the known": [result("the default|SMC", "log_partition"), _other_known_answer],
    r".*against (NUTS|the evidence.*): mean log": [
        result("the default|SMC|evidence", "fit"),
        result("NUTS", "fit.mean"),
    ],
    r".*against NUTS: posterior": [result("the default|SMC", "quantiles"), result("NUTS", "percentiles")],
    r"expectation propagation: log Z": [
        result("the default|SMC", "log_partition"),
        result("expect", "log_partition"),
    ],
    r"expectation propagation: KL": [result("the default|SMC", "kl"), result("expect", "kl")],
    r"the limit, on look": _limit("the limit"),
    r"sampled against.*: log Z": [
        result("correlated", "log_partition"),
        result("correlated", "analytic.log_partition"),
    ],
    r"sampled against.*: KL": [result("correlated", "kl"), result("correlated", "analytic.kl")],
    r"analytic against the limit|the distance to the limit": _limit("limit, "),
    r"calibration": [
        lambda suite: mock.patch.object(
            suite,
            "results",
            suite.results
            | {
                f"calibration, {name}": np.square(ranks) ** 2
                for name, ranks in suite.runs("calibration, ").items()
            },
        )
    ],
    r".*, p = \d+: (posterior|overall|mean log)": [
        result(".*, p =", "draws.*.sampled", 50),
        result(".*, p =", "draws.*.exact", 50),
    ],
    r".*, p = \d+: log evidence": [result(".*, p =", "evidences"), result(".*, p =", "exact")],
    r"sampled evidence on the curve": [
        result("sampled evid", "runs.log_partition"),
        result("sampled evid", "exact"),
    ],
    r"real Gibbs draws": [result("linear teacher$", "drawn", 50), result("linear teacher$", "test_risk", 50)],
    r"BIC⁻ equals": [
        result("linear teacher$", "bic_minus", 1e-6),
        result("linear teacher$", "bic_plus", 1e-6),
    ],
    r"Lemma 3": [
        result("Lemma 3", "terms"),
        formula(
            paper.limits, "lemma_3", lambda limit: limit._replace(covariance_term=limit.covariance_term + 0.1)
        ),
    ],
    r"Lemma 2": [result("Lemma 2", "minimum", 1e-6), result("Lemma 2", "bic_plus", 1e-6)],
    r"Lemma 1": [
        result("Lemma 1", "gap.mean"),
        lambda suite: result("Lemma 1", "bound", -0.99 * np.array(suite.results["Lemma 1"]["bound"]))(suite),
    ],
    r"Proposition 2": [result("Proposition 2", "gap", 50), result("Proposition 2", "information", 50)],
    r"KL grows": [_with_growing_kl],
    r"n × the generalisation gap": [result("classical limit", "gap")],
    r"Laplace's error": [result("Laplace", "laplace"), result("Laplace", "log_partition")],
    r"the posterior's": [result("entropies", "*.sampled"), result("entropies", "*.exact")],
    r".*data set.*: log Z": [
        result("sampled, ", "log_partition"),
        result("analytic, ", "analytic.log_evidence"),
    ],
    r".*data set.*: KL": [result("sampled, ", "kl"), result("analytic, ", "analytic.kl")],
    r".*, analytic against the limit": [
        _several("analytic, ", *(f"{side}.{key}" for key in ("bic_plus", "expected_risk", "kl", "penalty")))
        for side in ("analytic", "limit")
    ],
}


def assert_each_side_matters(suite):
    def statuses():
        return {
            item.name: item.status
            for item in suite.assess()
            if isinstance(item, Check) and not item.is_planted
        }

    by_kind = {}
    for name, status in statuses().items():
        assert status == "pass", name
        kind = next((kind for kind in SIDES if re.match(kind, name)), None)
        assert kind, f"no corruption is known for the check {name!r}"
        by_kind.setdefault(kind, []).append(name)
    for kind, names in by_kind.items():
        for side, corrupt in enumerate(SIDES[kind]):
            with corrupt(suite):
                corrupted = statuses()
            assert [name for name in names if corrupted[name] != "fail"] == [], (kind, side)
