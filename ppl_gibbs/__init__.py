"""Marginal likelihoods and Gibbs-based information criteria for PyMC models."""

import importlib
from typing import TYPE_CHECKING, Any

from ppl_gibbs.errors import InputError as InputError
from ppl_gibbs.errors import JobsFailed as JobsFailed
from ppl_gibbs.errors import ModelError as ModelError

if TYPE_CHECKING:
    from ppl_gibbs.checks.study import validate as validate
    from ppl_gibbs.comparison import compare as compare
    from ppl_gibbs.comparison import plot_compare as plot_compare
    from ppl_gibbs.comparison import prior_sensitivity as prior_sensitivity
    from ppl_gibbs.exact import limits as limits
    from ppl_gibbs.information import criteria as criteria
    from ppl_gibbs.jobs.runner import Runner as Runner
    from ppl_gibbs.problem.experiment import Experiment as Experiment
    from ppl_gibbs.problem.features import RandomFeatures as RandomFeatures
    from ppl_gibbs.problem.likelihoods import Likelihood as Likelihood
    from ppl_gibbs.problem.priors import VariancePrior as VariancePrior
    from ppl_gibbs.regression import Regression as Regression
    from ppl_gibbs.report.record import Report as Report
    from ppl_gibbs.sampling.api import evidence as evidence
    from ppl_gibbs.sampling.result import Evidence as Evidence
    from ppl_gibbs.selection.api import select as select
    from ppl_gibbs.storage import load as load

__version__ = "0.1.0"

# Loaded on first use, so that importing the package and `--help` stay quick.
_HOMES = {
    "Evidence": "sampling.result",
    "Experiment": "problem.experiment",
    "Likelihood": "problem.likelihoods",
    "RandomFeatures": "problem.features",
    "Regression": "regression",
    "Report": "report.record",
    "Runner": "jobs.runner",
    "VariancePrior": "problem.priors",
    "compare": "comparison",
    "criteria": "information",
    "evidence": "sampling.api",
    "limits": "exact.limits",
    "load": "storage",
    "plot_compare": "comparison",
    "prior_sensitivity": "comparison",
    "select": "selection.api",
    "validate": "checks.study",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return module if name == "limits" else getattr(module, name)


def __dir__() -> list[str]:
    return ["InputError", "JobsFailed", "ModelError", *_HOMES]
