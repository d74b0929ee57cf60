"""Operations that wrap the user's own code, of which PyTensor knows little."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.batches import in_double
from ppl_gibbs.support.graphs import is_random, operation
from ppl_gibbs.support.numpy_mode import interpreted


def is_foreign(node: Apply) -> bool:
    is_own = type(node.op).__module__.startswith(("pytensor", "pymc"))
    return operation(node) == "FromFunctionOp" or not (is_own or is_random(node))


def with_known_shapes(variables: Iterable[Variable]) -> dict[Variable, Variable]:
    """Replacements for foreign results whose shape only running them shows."""
    results = [
        result
        for node in toposort(list(variables))
        if is_foreign(node)
        for result in node.outputs
        if None in getattr(result.type, "shape", ())
    ]
    if not results:
        return {}
    run = interpreted([], results)
    with running_foreign_code(), np.errstate(all="ignore"), in_double():
        shapes = list(map(np.shape, run()))
    twins = {result.owner: result.owner.clone() for result in results}
    return {
        result: pt.specify_shape(twins[result.owner].outputs[result.index], shape)
        for result, shape in zip(results, shapes, strict=True)
    }


@contextmanager
def running_foreign_code() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(
            f"The model's own code failed at values that its prior allows ({type(error).__name__}: {cause}). "
            "Return minus infinity there, or narrow the prior."
        ) from error
