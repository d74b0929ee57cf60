"""A private, frozen copy of a PyMC model, checked to have a defined evidence."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import (
    IMPROPER,
    direct_sources,
    frozen,
    is_random,
    plain,
    rebuilt,
    shape_of,
    value_of,
)

from .equations import without_sensitivities
from .foreign import with_known_shapes
from .indices import indexes, require_indices_in_range
from .log_scale import on_log_scale
from .sparse import dense_products
from .transforms import Sorting, keeps_density, sampling_transform

ROLES = ("prior", "likelihood")
_GROUPS = ("latents", "observed", "potentials", "outputs")


@dataclass(frozen=True)
class ModelGraph:
    """The variables of a model, by name, with `pm.Data` replaced by its current values."""

    latents: dict[str, Variable]
    observed: dict[str, Variable]
    potentials: dict[str, Variable]
    outputs: dict[str, Variable]
    """What the posterior reports: the model's own free variables and Deterministics."""
    transforms: dict[str, Any]
    data: dict[str, Array]
    roles: dict[str, str]
    present: dict[str, Array] = field(default_factory=dict)
    """Where an observed variable has gaps, the entries of its data that were really observed."""
    projections: dict[str, Callable[[Array], Array]] = field(default_factory=dict)
    """Where a latent was reduced, the map from draws of the original to draws of the latent."""
    altered: bool = False
    """Whether the joint density of the values differs from the one that PyMC samples."""
    sorting: Sorting | None = None
    """Where the values hold exchangeable components in one order only."""

    @property
    def variables(self) -> list[Variable]:
        return [variable for name in _GROUPS for variable in getattr(self, name).values()]

    def substitute(self, replacements: Mapping[Variable, Variable]) -> ModelGraph:
        """A copy with sub-graphs replaced. A replacement may itself use the model's variables."""
        cloned = iter(rebuilt(self.variables, replacements))
        copies: dict[str, Any] = {
            name: {key: next(cloned) for key in getattr(self, name)} for name in _GROUPS
        }
        return replace(self, **copies)

    def parents(self, variables: Iterable[Variable]) -> set[str]:
        return set(direct_sources(variables, self.latents, self.observed.values()))

    @property
    def discrete(self) -> list[str]:
        """The latents that are summed out."""
        return [name for name, rv in self.latents.items() if _is_discrete(rv) and not self.transforms[name]]

    @property
    def continuous(self) -> list[str]:
        """The latents that are sampled, by continuous values."""
        return [name for name, rv in self.latents.items() if not _is_discrete(rv) or self.transforms[name]]

    def is_named(self, variable: Variable) -> bool:
        return variable in self.latents.values() or variable in self.observed.values()

    def parts(self, name: str) -> list[Variable]:
        """A variable and the unnamed distributions that it is made of, such as a mixture's components."""
        parts = [(self.latents | self.observed)[name]]
        for rv in parts:
            parts += [
                source
                for source in rv.owner.inputs
                if source.owner and is_random(source.owner) and not isinstance(source.type, RandomType)
                if not self.is_named(source)
            ]
        return parts

    def unconstrain(self, name: str) -> Variable:
        latent = value = self.latents[name]
        if self.sorting:
            key = self.latents[self.sorting.key]
            value = self.sorting.reordered(name, latent, pt.argsort(key[self.sorting.line(key.type.shape)]))
        transform = self.transforms[name]
        return value if transform is None else transform.forward(value, *latent.owner.inputs)

    @cached_property
    def values(self) -> dict[str, Variable]:
        """The unconstrained input that stands for each latent."""
        return {
            name: self.unconstrain(name).type.clone(shape=shape)(name=name)
            for name, shape in self.shapes.items()
        }

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape_of(self.unconstrain(name)) for name in self.latents}

    @cached_property
    def constants(self) -> dict[Variable, Variable]:
        """Each observed variable's data."""
        return {rv: rv.type.filter_variable(self.data[name]) for name, rv in self.observed.items()}

    @cached_property
    def _bindings(self) -> dict[str, Any]:
        return {
            "rvs_to_values": {self.latents[name]: value for name, value in self.values.items()}
            | self.constants,
            "rvs_to_transforms": {rv: self.transforms[name] for name, rv in self.latents.items()},
        }

    def in_values(self, variables: Iterable[Variable]) -> list[Variable]:
        """The same expressions as functions of `values`."""
        return [plain(variable) for variable in replace_rvs_by_values(list(variables), **self._bindings)]

    @cached_property
    def log_terms(self) -> dict[str, Variable]:
        """Pointwise log density of every latent, observed variable and Potential, Jacobians included."""
        rvs = self.latents | self.observed
        # First as written, since PyTensor prints tracebacks when its rewrites meet a bad index.
        written = self.outputs | {name: rv.owner.clone().outputs[rv.index] for name, rv in rvs.items()}
        written = {name: x for name, x in written.items() if any(map(indexes, toposort([x])))}
        if written:
            written = dict(zip(written, self.in_values(written.values()), strict=True))
            require_indices_in_range(written, self.values, self.shapes)
        try:
            densities = transformed_conditional_logp(list(rvs.values()), **self._bindings)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise ModelError(f"PyMC cannot derive this model's log density: {error}") from error
        terms = {name: plain(term) for name, term in zip(rvs, densities, strict=True)}
        for name, present in self.present.items():
            if terms[name].ndim == present.ndim:
                terms[name] = terms[name][np.nonzero(present)]
        terms |= dict(zip(self.potentials, self.in_values(self.potentials.values()), strict=True))
        dense = rebuilt(terms.values(), dense_products(terms.values()))
        require_indices_in_range(dict(zip(terms, dense, strict=True)), self.values, self.shapes)
        return dict(zip(terms, on_log_scale(dense), strict=True))

    @property
    def likelihood_terms(self) -> list[str]:
        return [*self.observed, *self.potentials_in("likelihood")]

    def potentials_in(self, role: str) -> list[str]:
        return [name for name in self.potentials if self.roles[name] == role]


def require_model(model: Any) -> pm.Model:
    if not isinstance(model, pm.Model):
        raise ModelError(f"Expected a pm.Model or a bambi.Model, not {type(model).__name__}.")
    return model


def snapshot(model: pm.Model, roles: Mapping[str, str] | None = None) -> ModelGraph:
    """Copy `model`, or raise `ModelError` if it has no evidence that can be estimated."""
    require_model(model)
    if pytensor.config.floatX != "float64":
        raise ModelError("The evidence needs double precision: set PyTensor's floatX to 'float64'.")
    observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    if any(isinstance(source.type, RandomType) for source in graph_inputs(observations)):
        raise ModelError("The observed data are random, as with pm.Minibatch. Observe the whole data set.")
    transforms = {rv.name: sampling_transform(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs}
    graph = ModelGraph(
        latents={rv.name: rv for rv in model.free_RVs},
        observed={rv.name: rv for rv in model.observed_RVs},
        potentials={potential.name: potential for potential in model.potentials},
        outputs={variable.name: variable for variable in [*model.free_RVs, *model.deterministics]},
        transforms=transforms,
        data={
            rv.name: value_of(plain(rebuilt([data], frozen([data]))[0]))
            for rv, data in zip(model.observed_RVs, observations, strict=True)
        },
        roles=potential_roles(model, roles or {}),
        altered=not all(map(keeps_density, transforms.values())),
    )
    graph = graph.substitute(frozen([*model.basic_RVs, *model.potentials, *model.deterministics]))
    graph = _without_missing_responses(graph)
    _require_defined_evidence(graph)
    for rewrite in (dense_products, without_sensitivities, with_known_shapes):
        if replacements := rewrite(graph.variables):
            graph = graph.substitute(replacements)
    return graph


def potential_roles(model: pm.Model, given: Mapping[str, str]) -> dict[str, str]:
    roles = {potential.name: getattr(potential.tag, "role", "") for potential in model.potentials}
    for name, role in given.items():
        if name not in roles:
            raise ModelError(f"The model has no Potential named {name!r}; it has {list(roles) or 'none'}.")
        if role not in ROLES:
            raise ModelError(f"The role of Potential {name!r} must be 'prior' or 'likelihood', not {role!r}.")
    roles |= given
    for name, role in roles.items():
        if not role:
            raise ModelError(
                f"The evidence depends on whether Potential {name!r} belongs to the prior, which is then "
                f"normalised, or to the likelihood. Say which: potentials={{{name!r}: 'prior'}} or "
                f"potentials={{{name!r}: 'likelihood'}}."
            )
    return roles


def _without_missing_responses(graph: ModelGraph) -> ModelGraph:
    """Integrate out imputed responses that nothing else uses: they are neither parameters nor data."""
    for name in [name for name, rv in graph.latents.items() if _is_imputed(name, rv) or _is_discrete(rv)]:
        latent = graph.latents[name]
        users = [i for rv in (graph.latents | graph.observed).values() for i in rv.owner.inputs]
        if name in graph.parents([*users, *graph.potentials.values()]):
            if isinstance(latent.owner.op, PartialObservedRV) and latent.owner.op.ndim_supp:
                raise _unsupported_gaps(name)
            continue
        graph = replace(
            graph, latents={key: rv for key, rv in graph.latents.items() if key != name}, altered=True
        )
        if isinstance(latent.owner.op, PartialObservedRV):
            graph = _rejoined(graph, name, latent)
    return graph


def _rejoined(graph: ModelGraph, name: str, missing: Variable) -> ModelGraph:
    """Observe a variable whole, with fillers in its gaps that leave the density of the rest unchanged."""
    seen = missing.owner.outputs[0]
    seen_name = next(key for key, rv in graph.observed.items() if rv is seen)
    whole = missing.owner.inputs[0]
    gaps = value_of(missing.owner.inputs[1])
    data = np.zeros(gaps.shape, dtype=whole.dtype)
    data[~gaps] = graph.data[seen_name]
    outputs = graph.outputs
    if not missing.owner.op.ndim_supp:
        data[gaps] = graph.data[seen_name][0]
        observed = whole.owner.clone().outputs[whole.index]
    elif getattr(whole.owner.op, "name", None) == "multivariate_normal":
        # An independent N(0, 1/2π) has density one at zero.
        mean, covariance = whole.owner.op.dist_params(whole.owner)
        touched = gaps[..., :, None] | gaps[..., None, :]
        filler = np.eye(gaps.shape[-1]) / (2 * np.pi)
        observed = pm.MvNormal.dist(pt.where(gaps, 0.0, mean), pt.where(touched, filler, covariance))
        outputs = {key: output for key, output in outputs.items() if missing not in ancestors([output])}
    else:
        raise _unsupported_gaps(name)
    graph = replace(
        graph,
        outputs=outputs,
        observed=graph.observed | {seen_name: observed},
        data=graph.data | {seen_name: data},
        present=graph.present | {seen_name: ~gaps},
    )
    return graph.substitute({seen: pt.constant(data[~gaps]), missing: whole[np.nonzero(gaps)]})


def _unsupported_gaps(name: str) -> ModelError:
    return ModelError(
        f"{name!r} holds the gaps in rows of a multivariate observation, which cannot be integrated out "
        "here. Give each pattern of gaps its own observed variable, with its marginal distribution."
    )


def _is_imputed(name: str, rv: Variable) -> bool:
    return name.endswith("_unobserved") or isinstance(rv.owner.op, PartialObservedRV)


def _is_discrete(rv: Variable) -> bool:
    return not rv.type.dtype.startswith("float")


def _has_point_mass(part: Variable) -> bool:
    return type(part.owner.op).__name__ in ("DiracDeltaRV", "CensoredRV", "_HurdleRV")


def _require_defined_evidence(graph: ModelGraph) -> None:
    if not graph.likelihood_terms:
        raise ModelError("The model has no observed variable and no likelihood Potential, so no evidence.")
    for name, rv in graph.latents.items():
        if getattr(rv.owner.op, "name", None) in IMPROPER:
            raise ModelError(
                f"{name!r} has an improper (flat) prior, so the evidence is undefined. "
                "Give it a proper prior, such as pm.Normal or pm.HalfNormal with a plausible scale, or use "
                "`compare` on models that all share it."
            )
        if type(rv.owner.op).__name__ == "CensoredRV":
            raise ModelError(f"{name!r} is censored, so its prior has point masses. Use pm.Truncated for it.")
        if not _is_discrete(rv) and any(map(_has_point_mass, graph.parts(name))):
            raise ModelError(
                f"The prior of {name!r} has a point mass, which no density describes. Write it as a "
                "pm.Bernoulli switch times a continuous variable."
            )
    for name, data in graph.data.items():
        if not np.isfinite(data).all():
            position = np.argwhere(~np.isfinite(np.atleast_1d(data)))[0].tolist()
            raise ModelError(f"The data of {name!r} are NaN or infinite at position {position}.")
