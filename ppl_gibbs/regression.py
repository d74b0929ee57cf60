"""`Regression`: one problem, and every way of answering it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_gibbs import sweeps
from ppl_gibbs.errors import InputError, positive, whole
from ppl_gibbs.exact.classical import ClassicalFit, classical_fit
from ppl_gibbs.exact.gibbs import Conjugate, GibbsPosterior
from ppl_gibbs.problem.features import RandomFeatures
from ppl_gibbs.problem.prediction import Predictor, tails
from ppl_gibbs.problem.priors import VariancePrior
from ppl_gibbs.problem.specification import Specification

if TYPE_CHECKING:
    from ppl_gibbs.jobs.runner import Runner
    from ppl_gibbs.report.record import Report
    from ppl_gibbs.sampling.result import Evidence


class Regression(Specification):
    __doc__ = Specification.__doc__

    @cached_property
    def conjugate(self) -> Conjugate:
        return Conjugate(self)

    def exact(self, beta: float | None = None) -> GibbsPosterior:
        """The closed-form Gibbs posterior. β defaults to n."""
        return GibbsPosterior(self.conjugate, beta)

    def evidence(self, beta: float | None = None, **options: Any) -> "Evidence":
        """`pg.evidence(self.model(beta), **options)`."""
        from ppl_gibbs.sampling.api import evidence

        return evidence(self.model(beta), **options)

    def classical(self) -> ClassicalFit:
        """The maximum-likelihood fit, with its AIC and BIC."""
        return classical_fit(self)

    def criteria(self, **options: Any) -> pd.DataFrame:
        """`pg.criteria(self, **options)`."""
        from ppl_gibbs.information import criteria

        return criteria(self, **options)

    def validate(
        self, beta: float | None = None, *, seed: int = 0, out: Any = None, **runner: Any
    ) -> "Report":
        """Hold the samplers against the closed form on these data, or against each other if there is none.

        With `out`, the report is written to that folder. Further arguments are those of `Runner`.
        """
        from ppl_gibbs.checks.study import validate_problem

        return validate_problem(self, beta, seed, out, **runner)

    def narrowed(self, width: int) -> Self:
        """The same problem with only the first `width` features."""
        if whole("width", width) > self.p:
            raise InputError(f"width is {width}, but there are only {self.p} features.")
        return self._changed(
            features=self.features[:, :width], p=width, feature_names=self.feature_names[:width]
        )

    def widened(self, prior_scale: float) -> Self:
        """What `evidence`'s `prior_scale` makes of a problem that has a closed form."""
        factor, noise = positive("prior_scale", prior_scale), self.conjugate.noise
        if isinstance(noise, VariancePrior):
            return self._changed(parameters={"noise_sd": replace(noise, scale=noise.scale * factor**2)})
        return self._changed(
            prior_sd=self.prior_sd * factor, intercept_sd=self.intercept_sd * factor, ridge=None
        )

    def _changed(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        changed.__dict__.pop("conjugate", None)
        changed.__dict__.update(attributes)
        return changed

    def sweep_widths(
        self,
        widths: Sequence[int] | None = None,
        *,
        beta: float | None = None,
        extra: Sequence[str] = (),
        test: tuple[ArrayLike, ArrayLike] | None = None,
        feature_map: RandomFeatures | None = None,
        seed: int = 0,
        target_se: float = 0.1,
        runner: "Runner | None" = None,
    ) -> pd.DataFrame:
        """The evidence and criteria using the first p features, a row for each p.

        With a closed form every width comes from one factorisation. `extra` may then name "aic_plus",
        "classical" and "bic_minus"; `test=(features, y)` adds test losses; and the `feature_map` that made
        the features adds the asymptotic BIC⁺. Otherwise a grid of widths is sampled, with standard errors.
        """
        chosen = None if widths is None else [self.narrowed(width).p for width in widths]
        if self.has_closed_form:
            table = sweeps.exact_widths(self, beta, extra, test, feature_map)
            return table if chosen is None else table.loc[chosen]
        if extra or test or feature_map:
            raise InputError("extra, test and feature_map need a closed form; use criteria() on narrowed(p).")
        return sweeps.sampled_widths(self, chosen, beta, seed, target_se, runner)

    def sweep_ridge(self, ridges: ArrayLike, beta: float | None = None) -> pd.DataFrame:
        """The closed forms for each λ, from one decomposition."""
        return sweeps.exact_grid(self, "ridge", ridges, beta)

    def sweep_beta(self, betas: ArrayLike) -> pd.DataFrame:
        """The closed forms for each β, from one decomposition."""
        return sweeps.exact_grid(self, "beta", betas, None)

    def predictor(self, result: "Evidence") -> Predictor:
        draws = result.posterior["posterior"].to_dataset()
        unknowns = [name for name in self.parameters if name not in self.fixed_parameters]
        names = ["intercept"] * self.intercept + ["w"] * bool(self.p)
        if any(name not in draws for name in [*names, *unknowns]) or draws.sizes.get("feature", 0) != self.p:
            raise InputError("That result does not come from this problem's model.")
        flat = {name: np.concatenate(draws[name].values) for name in [*names, *unknowns]}
        parts = [flat[name][:, None] if name == "intercept" else flat[name] for name in names]
        drawn = {name: flat[name] for name in unknowns}
        return Predictor(self.likelihood, np.concatenate(parts, axis=1), drawn, self.vectors)

    def predict(
        self,
        features: ArrayLike,
        result: "Evidence | None" = None,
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
        design = self.design(self.checked_features(features))
        for name in by_row.keys() & self.parameters.keys() - self.fixed_parameters.keys():
            raise InputError(f"{name} has a prior, so it comes from the posterior and cannot be given here.")
        fixed = {
            name: None if name in self.by_row else value for name, value in self.fixed_parameters.items()
        }
        fixed = self.checked_parameters(fixed | by_row, len(design))
        result = result or self.evidence(seed=seed)
        if self.classes:
            probabilities = self.predictor(result).probabilities(design, len(self.classes), fixed)
            table = pd.DataFrame(probabilities, columns=self.classes)
        else:
            table = self.predictor(result).summary(design, fixed, level, seed)
        return table if result.reliable else table.assign(reliable=False)

    def __repr__(self) -> str:
        return f"Regression({self.likelihood.name}, n={self.n}, p={self.p})"
