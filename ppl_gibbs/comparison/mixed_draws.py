"""Draws and predictions from several models, in proportion to their probabilities."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_gibbs.errors import InputError, require_known
from ppl_gibbs.sampling.monte_carlo.replicates import CHAINS
from ppl_gibbs.sampling.monte_carlo.smc import systematic
from ppl_gibbs.support.draft import Draft
from ppl_gibbs.support.formula_models import is_bambi
from ppl_gibbs.support.process import ignoring_warnings

_DRAWS = 1000
_PLACE = "<draw>"


class Part(NamedTuple):
    name: Any
    given: Any
    """As the user passed it, which may be a Bambi model."""
    model: pm.Model | None
    tree: xr.DataTree
    draws: int


def allotted(probabilities: pd.Series, rng: np.random.Generator) -> dict[Any, int]:
    """How many draws each model gives, if any."""
    if probabilities.isna().any():
        raise InputError("Some model has no estimate, so there is nothing to average. See `reasons`.")
    counts = np.bincount(
        systematic(probabilities.to_numpy(), CHAINS * _DRAWS, rng), minlength=len(probabilities)
    )
    return {name: int(count) for name, count in zip(probabilities.index, counts, strict=True) if count}


class Mixture:
    def __init__(self, parts: list[Part], models: list[pm.Model], rng: np.random.Generator):
        """The `models` include those that are too improbable to give a draw."""
        self._models = models
        self._parts, self._seed = parts, int(rng.integers(2**31))
        self._draws = [_thinned(part, rng) for part in parts]
        self._order = rng.permutation(CHAINS * _DRAWS)

    def posterior(self, reasons: list[str]) -> xr.DataTree:
        """A coefficient that a model lacks is zero in its draws; any other variable is NaN."""
        variables = {}
        for name in dict.fromkeys(map(str, itertools.chain(*self._draws))):
            holders = [
                (part, draws[name])
                for part, draws in zip(self._parts, self._draws, strict=True)
                if name in draws
            ]
            part, first = holders[0]
            if _is_shown(part.model, name) and all(
                array.dims == first.dims and array.shape[1:] == first.shape[1:] for _, array in holders
            ):
                fill = 0.0 if _is_coefficient(part.model, name) else np.nan
                blank = xr.full_like(first.isel(draw=0), fill, float)
                variables[name] = self._joined(
                    [
                        draws[name] if name in draws else blank.expand_dims(draw=each.draws)
                        for each, draws in zip(self._parts, self._draws, strict=True)
                    ]
                )
        names = [xr.DataArray(np.full(part.draws, str(part.name)), dims="draw") for part in self._parts]
        groups = {
            "posterior": xr.Dataset(variables, attrs={"reliable": int(not reasons)}),
            "sample_stats": xr.Dataset({"model": self._joined(names)}),
            "observed_data": self._parts[0].tree["observed_data"].to_dataset(),
        }
        return xr.DataTree.from_dict(groups)

    def predictions(self, data: Any) -> xr.Dataset:
        if any(part.model is None for part in self._parts):
            raise InputError("A finished evidence cannot predict. Average the models themselves.")
        if data is not None and not all(is_bambi(part.given) for part in self._parts):
            known = [x.name for model in self._models for x in model.data_vars]
            require_known("pm.Data", known, *data)
        predicted = []
        # Subsets of one model predict in one call.
        for index, (_, pairs) in enumerate(
            itertools.groupby(zip(self._parts, self._draws, strict=True), lambda pair: id(pair[0].given))
        ):
            parts, draws = zip(*pairs, strict=True)
            posterior = xr.concat(draws, "draw").expand_dims(chain=[0])
            tree = xr.DataTree.from_dict(
                {"posterior": posterior.assign_coords(draw=np.arange(posterior.sizes["draw"]))}
            )
            predicted.append(
                _predicted(parts[0], tree, data, self._seed + index)
                .isel(chain=0, drop=True)
                .drop_vars("draw")
            )
        if len({tuple(each) for each in predicted}) > 1:
            raise InputError(
                "The models name their observed variables differently. Give them the same names."
            )
        return xr.Dataset({name: self._joined([each[name] for each in predicted]) for name in predicted[0]})

    def _joined(self, arrays: list[xr.DataArray]) -> xr.DataArray:
        joined = xr.concat(arrays, "draw", join="outer").transpose("draw", ...)
        values = joined.values[self._order].reshape(CHAINS, _DRAWS, *joined.shape[1:])
        coords = {**joined.coords, "chain": np.arange(CHAINS), "draw": np.arange(_DRAWS)}
        return xr.DataArray(values, coords, ("chain", *joined.dims))


def _thinned(part: Part, rng: np.random.Generator) -> xr.Dataset:
    posterior = part.tree["posterior"].to_dataset().drop_vars(["chain", "draw"], errors="ignore")
    chains, draws = (posterior.sizes.get(dim, 1) for dim in ("chain", "draw"))
    chosen = np.divmod(np.resize(rng.permutation(chains * draws), part.draws), draws)
    places = {
        dim: xr.DataArray(index, dims="draw") for dim, index in zip(("chain", "draw"), chosen, strict=True)
    }
    # A point hypothesis may have no variables at all.
    return posterior.isel(places, missing_dims="ignore").assign({_PLACE: places["draw"]})


def _is_shown(model: pm.Model | None, name: str) -> bool:
    if model is None:
        return name != _PLACE
    return name in model.named_vars and not hasattr(model[name].tag, "known_as")


def _is_coefficient(model: pm.Model | None, name: str) -> bool:
    if model is None:
        return False
    variable = model[name]
    return hasattr(variable.tag, "term") or (
        variable in model.free_RVs and not model.rvs_to_transforms[variable] and variable.dtype == "float64"
    )


def _predicted(part: Part, tree: xr.DataTree, data: Any, seed: int) -> xr.Dataset:
    if is_bambi(part.given):
        with ignoring_warnings("DataTree.ds is deprecated"):
            tree = part.given.predict(tree, kind="response", data=data, inplace=False, random_seed=seed)
    else:
        draft = Draft(part.model)
        for entry in draft.entries.values():
            entry.initial = None  # PyMC copies no model that has any.
        model = draft.model().copy()
        for name in model.named_vars.keys() & dict(data if data is not None else {}).keys():
            values = np.asarray(data[name])
            dims = model.named_vars_to_dims.get(name, ())
            resized = {
                dim: np.arange(n)
                for dim, n in zip(dims, values.shape, strict=False)
                if model.coords.get(dim) is not None and len(model.coords[dim]) != n
            }
            model.set_data(name, values, coords=resized)
        tree = pm.sample_posterior_predictive(tree, model, random_seed=seed, progressbar=False)
    return tree["posterior_predictive"].to_dataset()
