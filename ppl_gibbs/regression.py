"""`Regression`: one problem, and every way of answering it."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

import ppl_gibbs as pg
from ppl_gibbs.analytic.classical import ClassicalFit, classical_fit
from ppl_gibbs.analytic.gibbs import GibbsPosterior
from ppl_gibbs.comparison import sweeps
from ppl_gibbs.problem.specification import Problem
from ppl_gibbs.support.arrays import tails


class Regression(Problem):
    __doc__ = Problem.__doc__

    def exact(self, beta: float | None = None) -> GibbsPosterior:
        """The closed-form Gibbs posterior. β defaults to n."""
        return GibbsPosterior(self, beta)

    def approximate(self, beta: float | None = None) -> pg.Approximation:
        """What `exact` gives, for any likelihood and priors, by expectation propagation."""
        return pg.Approximation(self, beta)

    def evidence(self, beta: float | None = None, **options: Any) -> pg.Evidence:
        """`pg.evidence(self.model(beta), **options)`."""
        return pg.evidence(self.model(beta), **options)

    def classical(self) -> ClassicalFit:
        """The maximum-likelihood fit, with its AIC and BIC."""
        return classical_fit(self)

    def criteria(self, **options: Any) -> pd.DataFrame:
        """`pg.criteria(self, **options)`."""
        return pg.criteria(self, **options)

    def validate(
        self, beta: float | None = None, *, seed: int = 0, out: Any = None, **runner: Any
    ) -> pg.Report:
        """Hold the samplers against the closed form on these data, or against each other if there is none.

        With `out`, the report is written to that folder. Further arguments are those of `Runner`.
        """
        from ppl_gibbs.checks.study import validate_problem  # The closed forms need no PyMC.

        return validate_problem(self, beta, seed, out, **runner)

    sweep_widths = sweeps.over_widths

    def sweep_ridge(
        self, ridges: ArrayLike, beta: float | None = None, *, approximate: bool = False
    ) -> pd.DataFrame:
        """A row for each λ: the closed forms or, without them or on request, expectation propagation."""
        return sweeps.over_grid(self, "ridge", ridges, beta, approximate)

    def sweep_beta(self, betas: ArrayLike, *, approximate: bool = False) -> pd.DataFrame:
        """The same for each β."""
        return sweeps.over_grid(self, "beta", betas, None, approximate)

    def predict(
        self,
        features: ArrayLike,
        result: pg.Evidence | pg.Approximation | None = None,
        *,
        level: float = 0.9,
        seed: int = 0,
        **by_row: Any,
    ) -> pd.DataFrame:
        """The mean and central interval of each new row's response, or the probability of each class.

        `result` supplies posterior draws; without it the closed form is used, or the model is sampled.
        `by_row` gives the new rows' own parameters, such as `exposure` or `trials`.
        """
        if result is None and self.has_closed_form and not by_row:
            predictive = self.exact().predict(features)
            lower, upper = map(predictive.ppf, tails(level))
            return pd.DataFrame({"mean": predictive.median(), "lower": lower, "upper": upper})
        from ppl_gibbs.problem.prediction import Predictor  # The closed forms need no PyMC.

        design = self.design(self.checked_features(features))
        fixed = self.parameters_of_new_rows(by_row, len(design))
        result = result or self.evidence(seed=seed)
        predictor = Predictor.of(self, result.posterior["posterior"])
        if self.classes:
            probabilities = predictor.probabilities(design, len(self.classes), fixed)
            table = pd.DataFrame(probabilities, columns=self.classes)
        else:
            table = predictor.summary(design, fixed, level, seed)
        return table if result.reliable else table.assign(reliable=False)

    def __repr__(self) -> str:
        return f"Regression({self.likelihood.name}, n={self.n}, p={self.p})"
