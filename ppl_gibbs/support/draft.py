"""An editable copy of a PyMC model.

PyMC's own transformations refuse a model with initial values, and drop the tags that give Potentials a role.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
from pytensor.compile.ops import view_op
from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.traversal import ancestors, toposort

from .graphs import direct_sources, plain, rebuilt, shape_of

type Kind = Literal["free_RVs", "observed_RVs", "potentials", "deterministics", "data_vars"]
_KINDS: tuple[Kind, ...] = ("data_vars", "free_RVs", "observed_RVs", "potentials", "deterministics")


@dataclass
class Entry:
    kind: Kind
    variable: Variable
    dims: Any = None
    transform: Any = None
    initial: Any = None
    observations: Variable | None = None


class Draft:
    """It shares only its `pm.Data` and its dimensions with the original."""

    def __init__(self, model: pm.Model):
        self.coords, self._lengths = dict(model.coords), dict(model.dim_lengths)
        variables = list(model.named_vars.values())
        self.clones = clones = clone_get_equiv([], variables, copy_inputs=False, copy_orphans=False)
        self.entries = {
            variable.name: Entry(
                kind,
                clones.get(variable, variable),
                model.named_vars_to_dims.get(variable.name),
                model.rvs_to_transforms.get(variable),
                model.rvs_to_initial_values.get(variable),
                model.rvs_to_values[variable] if kind == "observed_RVs" else None,
            )
            for kind in _KINDS
            for variable in getattr(model, kind)
        }

    def __getitem__(self, name: str) -> Variable:
        return self.entries[name].variable

    def named(self, *kinds: Kind) -> dict[str, Variable]:
        return {name: entry.variable for name, entry in self.entries.items() if entry.kind in kinds}

    def rest_of(self, name: str) -> Entry:
        """The free variable behind the elements that `set_element` has left; otherwise the name's own."""
        rests = (e for e in self.entries.values() if hasattr(e.variable.tag, "replaced"))
        return next((e for e in rests if e.variable.tag.known_as == name), self.entries[name])

    def is_replaced(self, name: str, place: tuple[Any, ...]) -> bool:
        replaced = getattr(self.rest_of(name).variable.tag, "replaced", None)
        return replaced is not None and bool(replaced[place].any())

    @property
    def used(self) -> set[str]:
        """The variables on which the data, a Potential or a Deterministic depend."""
        sources = set(ancestors(list(self.named("observed_RVs", "potentials", "deterministics").values())))
        return {name for name, entry in self.entries.items() if entry.variable in sources}

    def unused_name(self, name: str) -> str:
        return self.unused_name(f"{name}_") if name in self.entries or name in self.coords else name

    def parents(self, variables: Iterable[Variable]) -> list[str]:
        return direct_sources(variables, self.named("free_RVs"), self.named("observed_RVs").values())

    def own_parents(self, name: str) -> list[str]:
        """The free variables that reach the data only through this variable, or the variable itself."""
        if self.entries[name].kind == "free_RVs":
            return [name]
        ends = list(self.named("observed_RVs", "potentials").values())
        lost = set(ancestors(ends)) - set(ancestors(ends, blockers=[self[name]]))
        return [parent for parent in self.parents([self[name]]) if self[parent] in lost]

    def substitute(self, replacements: Mapping[Variable, Variable]) -> None:
        """Everywhere, also in the entries themselves."""
        entries = list(self.entries.values())
        for entry, new in zip(entries, rebuilt([e.variable for e in entries], replacements), strict=True):
            if new is not entry.variable and entry.variable not in replacements:
                new.tag = copy.copy(entry.variable.tag)
            entry.variable = new

    def detached(self, name: str, new_name: str) -> Variable:
        """Give a free variable's prior to a twin, so that `define` can make the variable a function of it."""
        entry = self.entries[name]
        twin = entry.variable.owner.clone().outputs[entry.variable.index]
        twin.tag.known_as = name
        self.entries[self.unused_name(new_name)] = copy.replace(entry, variable=twin)
        return twin

    def define(self, name: str, value: Variable) -> None:
        """Make the variable a Deterministic with this value."""
        entry = self.entries[name]
        old = entry.variable
        value = value.astype(old.dtype)
        self.substitute(
            {old: view_op(old.type.filter_variable(value) if hasattr(old.type, "dims") else value)}
        )
        self.entries[name] = Entry("deterministics", entry.variable, entry.dims)

    def set_element(self, name: str, place: tuple[Any, ...], value: Variable) -> None:
        """The other elements keep their prior, and the one that is replaced integrates to one."""
        old = self[name]
        is_free = self.entries[name].kind == "free_RVs"
        source = self.detached(name, f"{name}_unrestricted") if is_free else old.owner.inputs[0]
        if is_free:
            source.tag.replaced = np.zeros(shape_of(source), bool)
        if hasattr(tag := (source if is_free else self.rest_of(name).variable).tag, "replaced"):
            tag.replaced = tag.replaced.copy()
            tag.replaced[place] = True
        self.define(name, plain(source)[place].set(rebuilt([value], {old: source})[0]))

    def constrain(self, name: str, log_weight: Variable, role: str = "prior") -> None:
        potential = view_op(log_weight)
        potential.tag.role = role
        self.entries[self.unused_name(name)] = Entry("potentials", potential)

    def model(self) -> pm.Model:
        model = pm.Model(model=None)
        for dim, labels in self.coords.items():
            model.add_coord(dim, labels, length=self._lengths[dim])
        order = {node: i for i, node in enumerate(toposort([e.variable for e in self.entries.values()]))}
        for name, entry in self.entries.items():
            entry.variable.name = name
            getattr(model, entry.kind).append(entry.variable)
            model.add_named_variable(entry.variable, entry.dims)
            if entry.kind in ("free_RVs", "observed_RVs"):
                model.create_value_var(
                    entry.variable,
                    transform=entry.transform,
                    default_transform=None,
                    value_var=entry.observations,
                )
            if entry.kind == "free_RVs":
                model.set_initval(entry.variable, entry.initial)
        if not _has_parents_first(model.free_RVs):
            model.free_RVs.sort(key=lambda rv: order[rv.owner])
        return model


def _has_parents_first(latents: list[Variable]) -> bool:
    return all(set(ancestors([rv])).isdisjoint(latents[i + 1 :]) for i, rv in enumerate(latents))
