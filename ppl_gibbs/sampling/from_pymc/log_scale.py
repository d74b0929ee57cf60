"""Keep positive quantities as their logarithms, which neither underflow nor overflow.

Half of a Gamma(0.001, 0.001) lies below the smallest float. Its unconstrained value is an ordinary number,
but PyMC takes the exponential of that before it takes logarithms again or compares with zero.
"""

import functools
from collections.abc import Iterable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.graphs import REARRANGEMENTS, applied, carried, factors, operation, shape_of

_COMPARISONS = {"GT", "GE", "LT", "LE", "EQ", "NEQ"}
# NumPy refuses to draw with a parameter of zero. The square of exp(300) is still a float.
_LARGEST_LOG_PARAMETER = 300.0


def on_log_scale(variables: Iterable[Variable]) -> list[Variable]:
    """The same expressions. Any random variables in them are drawn on the log scale too."""
    rewriter = _Rewriter()
    copies: dict[Variable, Variable] = {}
    variables = list(variables)
    with np.errstate(all="ignore"):
        for node in toposort(variables):
            inputs = [copies.get(source, source) for source in node.inputs]
            outputs = node.outputs if inputs == node.inputs else applied(node, inputs)
            copies.update(zip(node.outputs, outputs, strict=True))
            if getattr(outputs[-1], "dtype", "") in ("float64", "bool") and not hasattr(
                outputs[-1].type, "dims"
            ):
                copies[node.outputs[-1]] = rewriter.rewritten(outputs[-1])
    return [copies.get(variable, variable) for variable in variables]


class _Rewriter:
    """Visits each variable after those that it is computed from."""

    def __init__(self) -> None:
        self._logs: dict[Variable, Variable] = {}
        """Of the variables that are positive by construction."""
        self._log_complements: dict[Variable, Variable] = {}
        """log(1 − p), for those that are also below one."""
        self._constants: dict[Variable, Array | None] = {}

    def rewritten(self, x: Variable) -> Variable:
        node = x.owner
        name = operation(node)
        first = [*node.inputs, x][0]
        if isinstance(node.op, RandomVariable):
            return self._drawn(node)
        if name == "Exp":
            self._logs[x] = first
        elif name == "Sigmoid":
            self._logs[x] = -pt.softplus(-first)
            self._log_complements[x] = -pt.softplus(first)
        elif name == "Softplus":
            self._logs[x] = pt.switch(first < -37, first, pt.log(x))
        elif name == "Softmax":
            self._logs[x] = pt.special.log_softmax(first, axis=node.op.axis)
        elif name == "Mul" and self._is_probit(*node.inputs):
            (argument,) = node.inputs[1].owner.inputs
            self._logs[x], self._log_complements[x] = (
                pt.log(pt.erfc(z)) - np.log(2) for z in (argument, -argument)
            )
        elif name == "Log1p" and first.owner and operation(first.owner) == "Neg":
            return self._log_complements.get(first.owner.inputs[0], x)
        elif any(source in self._logs for source in node.inputs):
            self._follow(node)
            return self._from_logs(node)
        elif name == "Log":
            return self._log(first)
        return x

    def _follow(self, node: Apply) -> None:
        """Record the logarithm of a sum, a complement or a rearrangement, whose value stays as it is."""
        name = operation(node)
        inputs = node.inputs
        x = node.outputs[-1]
        if name in REARRANGEMENTS | {"Second", "Switch", "Join", "MakeVector"}:
            sources = carried(node)
            before = inputs[: name in ("Second", "Switch")]
            after = inputs[len(before) + len(sources) :]
            if all(map(self._is_positive, sources)):
                self._logs[x] = applied(node, [*before, *map(self._log, sources), *after])[0]
            if all(source in self._log_complements for source in sources):
                moved = [self._log_complements[source] for source in sources]
                self._log_complements[x] = applied(node, [*before, *moved, *after])[0]
        elif name == "Sub" and self._equals(inputs[0], 1) and inputs[1] in self._log_complements:
            self._logs[x], self._log_complements[x] = self._log_complements[inputs[1]], self._logs[inputs[1]]
        elif name == "Sub" and self._equals(inputs[1], 0):
            self._logs[x] = self._logs[inputs[0]]
        elif name == "Add":
            terms = [term for term in inputs if not self._equals(term, 0)]
            if all(map(self._is_positive, terms)):
                self._logs[x] = functools.reduce(pt.logaddexp, map(self._log, terms))
        elif name == "Sum":
            logs = self._logs[inputs[0]]
            is_trivial = not logs.ndim or node.op.axis == ()
            self._logs[x] = logs if is_trivial else pt.logsumexp(logs, axis=node.op.axis)
        for table in (self._logs, self._log_complements):
            if x in table and table[x].type.broadcastable != x.type.broadcastable:
                table[x] = pt.second(x, table[x])

    def _from_logs(self, node: Apply) -> Variable:
        """Products, logarithms and comparisons with zero, computed from the logarithms of their inputs."""
        name = operation(node)
        inputs = node.inputs
        if name == "Log":
            return self._logs[inputs[0]]
        if name == "Log1p":
            return pt.softplus(self._logs[inputs[0]])
        if name == "Sign":
            return self._exp(pt.zeros_like(inputs[0]))
        is_chance = inputs[0] in self._log_complements
        if (name == "GE" and self._equals(inputs[1], 0)) or (
            name == "LE" and is_chance and self._equals(inputs[1], 1)
        ):
            return (
                pt.broadcast_to(np.True_, node.outputs[0].shape)
                if inputs[0] in self._logs
                else node.outputs[0]
            )
        if name in _COMPARISONS and any(self._equals(side, 0) for side in inputs):
            return node.op(*map(self._log, inputs))
        powers = [(inputs[0], 1.0)] if name == "Abs" else factors(node)
        if powers and all(self._is_positive(base) for base, _ in powers):
            return self._exp(sum(power * self._log(base) for base, power in powers))
        return node.outputs[-1]

    def _drawn(self, node: Apply) -> Variable:
        """Gamma(a) is Gamma(a + 1) × U^(1/a), and the others are made of it."""
        parameters = node.op.dist_params(node)
        shape = shape_of(node.outputs[-1])

        def log_gamma(a: Variable) -> Variable:
            wait = pt.log(pm.Exponential.dist(shape=shape))
            return pt.log(pm.Gamma.dist(a + 1, 1, shape=shape)) - pt.exp(wait - self._log(a))

        if node.op.name in ("gamma", "invgamma"):
            sign = 1 if node.op.name == "gamma" else -1
            return self._exp(sign * log_gamma(parameters[0]) + self._log(parameters[1]))
        if node.op.name == "beta":
            return self.rewritten(pt.sigmoid(log_gamma(parameters[0]) - log_gamma(parameters[1])))
        if node.op.name == "dirichlet":
            return self.rewritten(pt.special.softmax(log_gamma(parameters[0]), axis=-1))
        if node.op.name == "exponential":
            return self._exp(pt.log(pm.Exponential.dist(shape=shape)) + self._log(parameters[0]))
        limit = _LARGEST_LOG_PARAMETER
        within = [
            pt.exp(pt.clip(self._logs[i], -limit, limit)) if i in self._logs else i for i in node.inputs
        ]
        if node.op.name == "lognormal":
            return self._exp(pm.Normal.dist(*within[-2:], shape=shape))
        return node.outputs[-1] if within == node.inputs else applied(node, within)[-1]

    def _exp(self, log: Variable) -> Variable:
        return self.rewritten(pt.exp(log))

    def _log(self, x: Variable) -> Variable:
        """Also of a product in which only some factors are known to be positive, such as rate × exposure."""
        if x in self._logs:
            return self._logs[x]
        powers = factors(x.owner) if x.owner else []
        if len(powers) == 2 and any(base in self._logs for base, _ in powers):
            return sum(power * self._log(base) for base, power in powers)
        return pt.log(x.astype("float64"))

    def _is_probit(self, half: Variable, *rest: Variable) -> bool:
        return [x.owner and operation(x.owner) for x in rest] == ["Erfc"] and self._equals(half, 0.5)

    def _is_positive(self, x: Variable) -> bool:
        return x in self._logs or ((value := self._constant(x)) is not None and bool(np.all(value > 0)))

    def _equals(self, x: Variable, number: float) -> bool:
        return (value := self._constant(x)) is not None and bool(np.all(value == number))

    def _constant(self, x: Variable) -> Array | None:
        """PyTensor's own folding would search the whole graph at every call."""
        if isinstance(x, Constant):
            return np.asarray(x.data)
        if x not in self._constants:
            self._constants[x] = None
            if x not in self._logs and x.owner and isinstance(x.owner.op, Elemwise | DimShuffle):
                values = [self._constant(source) for source in x.owner.inputs]
                if all(value is not None for value in values):
                    x.owner.op.perform(x.owner, values, storage := [[None] for _ in x.owner.outputs])
                    self._constants[x] = np.asarray(storage[x.index][0])
        return self._constants[x]
