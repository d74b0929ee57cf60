"""A regression's data, likelihood and priors, checked."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_gibbs.errors import InputError, positive, require_known, whole
from ppl_gibbs.support.arrays import Array, finite_array

from .conjugate import Conjugate
from .likelihoods import BUILT_IN, Likelihood, resolve
from .priors import VariancePrior, checked, is_prior


class Problem:
    """y depends on η = features @ w (+ intercept) through the likelihood, with w ~ N(0, prior_sd² I).

    Parameters
    ----------
    likelihood
        A built-in name or a `Likelihood`. Its own parameters (`noise_sd`, `nu`, `dispersion`, `exposure`,
        `trials`) are further keyword arguments: each a number, an array by row, or a prior.
    prior_sd, ridge
        Give one. `ridge` is the paper's λ, for which prior_sd² = noise_sd²/(λn), with noise_sd = 1 where the
        likelihood has none. `prior_sd` may be a prior.
    intercept, intercept_sd
        Whether to add an intercept, and its prior's standard deviation. With `ridge` and unknown noise it is
        in units of the noise, which keeps the model conjugate.
    link
        "logit" or "probit", for Bernoulli and binomial responses.
    classes
        For categorical responses, all possible labels; by default those that occur.
    """

    def __init__(
        self,
        features: ArrayLike,
        y: ArrayLike,
        likelihood: str | Likelihood = "normal",
        *,
        prior_sd: Any = None,
        ridge: float | None = None,
        intercept: bool = False,
        intercept_sd: float = 10.0,
        link: str | None = None,
        classes: Sequence[Any] | None = None,
        **parameters: Any,
    ):
        self.likelihood = resolve(likelihood, link)
        self.is_gaussian = self.likelihood is BUILT_IN["normal"]
        self.features = finite_array("features", features, 2)
        self.feature_names = list(getattr(features, "columns", []))
        self.n, self.p = self.features.shape
        self.classes: list[Any] = []
        if self.likelihood.per_class:
            self.classes, y = _class_codes(y, classes)
        elif classes is not None:
            raise InputError(f"classes= is for categorical responses, not for {self.likelihood.name} ones.")
        self.y = finite_array("y", y, 1)
        if len(self.y) != self.n:
            raise InputError(f"features has {self.n} rows, but y has {len(self.y)}.")
        if not self.n or not (self.p or intercept):
            raise InputError(
                f"features has shape {self.features.shape}; it needs a row, and a column or an intercept."
            )
        if (prior_sd is None) == (ridge is None):
            raise InputError(
                "Give exactly one of prior_sd and ridge: the evidence depends on the prior's scale."
            )
        self.intercept = bool(intercept)
        self.intercept_sd = positive("intercept_sd", intercept_sd)
        given = dict(self.likelihood.parameters) | parameters
        self.vectors = set() if self.likelihood in BUILT_IN.values() else _vectors(given, self.n)
        """The fixed parameters, such as cutpoints, whose several values all rows share."""
        self.parameters = self.checked_parameters(given, self.n)
        self.ridge = None if ridge is None else positive("ridge", ridge)
        self.scales_with_noise = ridge is not None and is_prior(self.parameters.get("noise_sd"))
        """Whether `prior_sd` and `intercept_sd` are in units of the unknown noise."""
        self.prior_sd = checked("prior_sd", self._sd_for(self.ridge) if self.ridge else prior_sd, None, True)
        self.typical_parameters = dict.fromkeys(self.parameters, 1.0) | self.fixed_parameters
        self.responses = self.y
        """y in the type that the likelihood takes."""
        if not self.is_gaussian:
            from . import pymc_model  # The closed forms need no PyMC.

            if self.likelihood not in BUILT_IN.values():
                self.typical_parameters = pymc_model.typical(self.parameters)
            self.responses = pymc_model.typed_responses(self)
            pymc_model.require_possible(self, self.y, self.responses)

    def _sd_for(self, ridge: float) -> float:
        noise_sd = self.parameters.get("noise_sd", 1.0)
        unit = 1.0 if is_prior(noise_sd) else noise_sd
        if np.ndim(unit):
            raise InputError("ridge needs a single noise_sd; with one for each row, give prior_sd.")
        return float(unit / np.sqrt(ridge * self.n))

    def with_ridge(self, ridge: float) -> Self:
        """As if that had been given in place of the weights' prior."""
        scales = is_prior(self.parameters.get("noise_sd"))
        return self.changed(ridge=ridge, prior_sd=self._sd_for(ridge), scales_with_noise=scales)

    def checked_parameters(self, given: dict[str, Any], rows: int) -> dict[str, Any]:
        for name, value in given.items():
            require_known(
                f"argument for the {self.likelihood.name} likelihood:", self.likelihood.parameters, name
            )
            if value is None:
                raise InputError(
                    f"The {self.likelihood.name} likelihood needs {name}=, as a value or a prior."
                )
        values = {
            name: checked(
                name, value, len(value) if name in self.vectors else rows, name in self.likelihood.positive
            )
            for name, value in given.items()
        }
        trials = values.get("trials", 1)
        if is_prior(trials) or np.any(trials % 1):
            raise InputError("trials must be whole numbers.")
        return values

    def parameters_of_new_rows(self, by_row: dict[str, Any], rows: int) -> dict[str, Any]:
        """The fixed parameters, with those that vary by row given anew."""
        for name in by_row.keys() & self.unknowns:
            raise InputError(f"{name} has a prior, so it comes from the posterior and cannot be given here.")
        fixed = {
            name: None if name in self.by_row else value for name, value in self.fixed_parameters.items()
        }
        return self.checked_parameters(fixed | by_row, rows)

    def checked_test(self, features: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Held-out features, and their responses in the type that the likelihood takes."""
        if self.by_row:
            raise InputError(f"test= cannot give the new rows' {', '.join(sorted(self.by_row))}.")
        features = self.checked_features(features)
        y = finite_array("test y", _class_codes(y, self.classes)[1] if self.classes else y, 1)
        if len(features) != len(y):
            raise InputError(f"The test features have {len(features)} rows, but the test y has {len(y)}.")
        responses = y.astype(self.responses.dtype)
        if not self.is_gaussian:
            from .pymc_model import require_possible  # The closed forms need no PyMC.

            require_possible(self, y, responses)
        return features, responses

    @property
    def fixed_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.parameters.items() if not is_prior(value)}

    @property
    def unknowns(self) -> list[str]:
        """The likelihood's parameters that have a prior."""
        return [name for name, value in self.parameters.items() if is_prior(value)]

    @property
    def by_row(self) -> set[str]:
        return {name for name, value in self.fixed_parameters.items() if np.ndim(value)} - self.vectors

    @cached_property
    def conjugate(self) -> Conjugate:
        return Conjugate(self)

    @cached_property
    def log_likelihood(self) -> Any:
        """Each row's, from η as (node, row, latent), the responses, and values for the unknown parameters."""
        if self.is_gaussian:  # Compiling would take longer than all that is done with it.
            return partial(_gaussian_log_likelihood, self.fixed_parameters)
        from .pointwise import AtNodes  # The closed forms need no PyMC.

        unknown = {name: self.typical_parameters[name] for name in self.unknowns}
        return AtNodes(self.likelihood, self.responses, len(self.classes), self.fixed_parameters, unknown)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "log_likelihood"}

    @property
    def has_closed_form(self) -> bool:
        noise_sd = self.parameters.get("noise_sd")
        is_conjugate = isinstance(noise_sd, VariancePrior) and self.scales_with_noise
        is_known = isinstance(noise_sd, float) and not is_prior(self.prior_sd)
        return self.is_gaussian and (is_known or is_conjugate)

    def identity(self) -> Any:
        """All that an answer depends on. The model's graph stands for any functions that the user gave."""
        return self.model(), self.ridge, self.has_closed_form, self.likelihood.name

    def design(self, features: Array) -> Array:
        """The features after any column of ones."""
        return np.column_stack([np.ones(len(features)), features]) if self.intercept else features

    def checked_beta(self, beta: float | None) -> float:
        return float(self.n) if beta is None else positive("beta", beta)

    def checked_features(self, features: ArrayLike) -> Array:
        names = list(getattr(features, "columns", []))
        if self.feature_names and names not in (self.feature_names, list(range(len(names)))):
            missing = [name for name in self.feature_names if names.count(name) != 1]
            if missing:
                raise InputError(f"The new features need exactly one column named {missing[0]!r}.")
            features = features[self.feature_names]  # type: ignore[index, call-overload]
        array = finite_array("features", features, 2)
        if array.shape[1] != self.p:
            raise InputError(f"features has {array.shape[1]} columns, but the model has {self.p}.")
        return array

    def model(self, beta: float | None = None) -> Any:
        """The Gibbs posterior ∝ prior × exp(−β L_E) as a plain `pm.Model`. β defaults to n."""
        from .pymc_model import build  # The closed forms need no PyMC.

        return build(self, self.checked_beta(beta))

    def narrowed(self, width: int) -> Self:
        """The same problem with only the first `width` features."""
        if whole("width", width) > self.p:
            raise InputError(f"width is {width}, but there are only {self.p} features.")
        return self.changed(
            features=self.features[:, :width], p=width, feature_names=self.feature_names[:width]
        )

    def redrawn(self, features: Array, y: Array) -> Self:
        """With other data of the same shape and kind, which are not checked."""
        return self.changed(features=features, y=y.astype(float), responses=y.astype(self.responses.dtype))

    def widened(self, prior_scale: float) -> Self:
        """What `evidence`'s `prior_scale` makes of a problem with a closed form, or with fixed scales."""
        factor = positive("prior_scale", prior_scale)
        noise = self.parameters.get("noise_sd")
        if isinstance(noise, VariancePrior):
            return self.changed(parameters={"noise_sd": replace(noise, scale=noise.scale * factor**2)})
        return self.changed(
            prior_sd=self.prior_sd * factor, intercept_sd=self.intercept_sd * factor, ridge=None
        )

    def changed(self, **attributes: Any) -> Self:
        """A copy with other attributes, which are not checked."""
        changed = copy.copy(self)
        changed.__dict__.pop("conjugate", None)
        if "log_likelihood" in vars(self) and "parameters" not in attributes:
            changed.log_likelihood = self.log_likelihood
        changed.__dict__.update(attributes)
        return changed


def _gaussian_log_likelihood(
    fixed: dict[str, Any], eta: Array, y: Array, parameters: dict[str, Any]
) -> Array:
    noise_sd = (fixed | parameters)["noise_sd"]
    return -(((y - eta[..., 0]) / noise_sd) ** 2 + np.log(2 * np.pi)) / 2 - np.log(noise_sd)


def _vectors(parameters: dict[str, Any], rows: int) -> set[str]:
    return {
        name
        for name, value in parameters.items()
        if not is_prior(value) and np.ndim(value) and len(value) != rows
    }


def _class_codes(y: Any, classes: Sequence[Any] | None) -> tuple[list[Any], Array]:
    if np.ndim(y) != 1:
        raise InputError(f"y must be one label for each row, but its shape is {np.shape(y)}.")
    labels = pd.Series(np.asarray(y))
    invalid = labels.isna()
    if classes is None and pd.api.types.is_numeric_dtype(labels) and labels.dtype != bool:
        invalid |= (labels < 0) | (labels % 1 != 0)
    known = pd.Index(sorted(labels[~invalid].unique().tolist()) if classes is None else classes)
    codes = known.get_indexer(labels)
    if np.any(codes < 0):
        row = int(np.argmax(codes < 0))
        raise InputError(f"y is {labels.tolist()[row]!r} at row {row}, which is not a class label.")
    if len(known) < 2:
        raise InputError("A categorical response needs two classes or more; name them all with classes=.")
    return known.tolist(), codes
