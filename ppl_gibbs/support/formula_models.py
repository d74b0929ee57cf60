"""A Bambi model as a PyMC one, whose draws Bambi can use."""

import copy
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr
from pytensor.compile.ops import view_op
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from .arrays import Array
from .draft import Draft, Entry
from .graphs import is_fixed, operation, value_of

_INSIDE = [np.finfo(float).eps, 1 - np.finfo(float).eps]


def is_bambi(model: Any) -> bool:
    """Bambi is optional, and is loaded already wherever there is such a model."""
    return isinstance(model, getattr(sys.modules.get("bambi"), "Model", ()))


def as_pymc(model: Any) -> Any:
    """Anything but a Bambi model is returned as it is.

    Tags mark the variable of each `term`, and the free variables that have a `default_prior`.
    """
    if not is_bambi(model):
        return model
    draft = Draft(_backend(model).model)
    draft.substitute(dict(_guards(draft)))
    for label in _defaults(model):
        for name in draft.parents([draft[label]]):
            draft[name].tag.default_prior = label
    for component in model.conditional_parameters.values():
        for term in (component.common_terms | component.hsgp_terms | component.group_specific_terms).values():
            draft[_label(term)].tag.term = term.name
    for label, means in _centring(model):
        shift = sum((draft[name].T * mean).sum(axis=[-1] * mean.ndim) for name, mean in means.items())
        intercept = draft.detached(label, f"{label}_centered")
        # Through the reported intercept, so that to fix that changes the likelihood.
        reported = view_op(intercept - shift)
        draft.substitute({draft[label]: reported + shift})
        draft.entries[label] = Entry("deterministics", reported, draft.entries[label].dims)
    return draft.model()


def with_free_variables(model: Any, tree: Any) -> Any:
    """A result of Bambi's `fit`, with the centred intercepts and standardised effects that it leaves out."""
    if not is_bambi(model) or not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        return tree
    posterior = tree["posterior"].to_dataset()
    with suppress(KeyError):  # Draws of another model are refused later, by name.
        for label, means in _centring(model):
            shifts = (
                posterior[name].dot(xr.DataArray(mean, dims=posterior[name].dims[2 : 2 + mean.ndim]))
                for name, mean in means.items()
            )
            posterior[f"{label}_centered"] = posterior[label] + sum(shifts)
        for component in model.conditional_parameters.values():
            for term in component.group_specific_terms.values():
                label, scale = _label(term), term.hyperprior_alias.get("sigma", "sigma")
                posterior[f"{label}_offset"] = posterior[label] / posterior[f"{label}_{scale}"]
    return tree.assign(posterior=xr.DataTree(posterior))


def _backend(model: Any) -> Any:
    """The user's own, if there is one: they may have added to its PyMC model."""
    if not model.built:
        (model := copy.copy(model)).build()
    return model.backend


def _label(term: Any) -> str:
    return str(term.alias or term.name)


def _guards(draft: Draft) -> Iterator[tuple[Variable, Variable]]:
    """Bambi's links move a probability of 0 or 1 inside, which puts a false floor under the likelihood."""
    for node in toposort(list(draft.named("observed_RVs").values())):
        if operation(node) == "Switch" and (test := node.inputs[0].owner) and operation(test) == "EQ":
            _, inside, probability = node.inputs
            if (
                test.inputs[0] is probability
                and is_fixed(inside)
                and np.all(np.isin(value_of(inside), _INSIDE))
            ):
                yield node.outputs[0], probability


def _defaults(model: Any) -> Iterator[str]:
    """The variables whose priors Bambi has chosen, having seen the data."""
    if not model.auto_scale:
        return
    for component in model.conditional_parameters.values():
        yield from (
            _label(term) for term in component.terms.values() if getattr(term.prior, "auto_scale", False)
        )
    for component in model.marginal_parameters.values():
        # `set_priors` clears the flag of a residual scale that it leaves as it was.
        given = getattr(component.prior, "args", {})
        is_scaled = given.get("nu") == 4 and np.array_equal(given.get("sigma", 0), model.scaler.response_std)
        if is_scaled or getattr(component.prior, "auto_scale", False):
            yield _label(component)


def _centring(model: Any) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each intercept that Bambi samples for centred predictors, with the means of each term's columns."""
    for component in model.conditional_parameters.values() if model.center_predictors else ():
        if component.intercept_term and (terms := component.common_terms.values()):
            yield (
                _label(component.intercept_term),
                {
                    _label(term): np.reshape(term.data.mean(axis=0), [-1] * bool(term.coords))
                    for term in terms
                },
            )
