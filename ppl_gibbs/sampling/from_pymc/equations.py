"""`pm.ode` always solves for its sensitivities too. Without gradients, the states alone are far cheaper."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.ode import DifferentialEquation
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from scipy.integrate import ODEintWarning, odeint

from ppl_gibbs.support.process import ignoring_warnings

# Between two readings. SciPy's default would give up on a long gap.
_MOST_STEPS = 5000


class States(Op):
    """By the same solver and tolerances, but NaN where it fails, in place of whatever its array held."""

    def __init__(self, equation: DifferentialEquation):
        y, t, theta = pt.vector(shape=(equation.n_states,)), pt.dscalar(), pt.dvector()
        slopes = pt.as_tensor(equation.func(y, t, theta)).ravel()
        self._slopes = pytensor.function([y, t, theta], slopes, on_unused_input="ignore", trust_input=True)
        self._times = np.append(float(equation.t0), equation.times)
        self.itypes = [pt.dvector, pt.dvector]
        self.otypes = [pt.TensorType("float64", (equation.n_times, equation.n_states))]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        start, theta = map(np.ascontiguousarray, inputs)
        with ignoring_warnings(category=ODEintWarning):
            states, report = odeint(
                lambda y, t: self._slopes(y, np.array(t), theta),
                start,
                self._times,
                mxstep=_MOST_STEPS,
                full_output=True,
            )
        output_storage[0][0] = states[1:] if "successful" in report["message"] else states[1:] * np.nan


def without_sensitivities(variables: Iterable[Variable]) -> dict[Variable, Variable]:
    nodes = [node for node in toposort(list(variables)) if isinstance(node.op, DifferentialEquation)]
    solvers = {equation: States(equation) for equation in {node.op for node in nodes}}
    return {node.outputs[0]: solvers[node.op].make_node(*node.inputs).outputs[0] for node in nodes}
