"""Widen or narrow a model's priors."""

import numpy as np
from pytensor.graph.basic import Variable

from ppl_gibbs.errors import ModelError
from ppl_gibbs.sampling.translate.graph import ModelGraph, value_of
from ppl_gibbs.sampling.translate.hierarchy import gain_of
from ppl_gibbs.sampling.translate.reduction import users_of
from ppl_gibbs.sampling.translate.scales import ON_THE_LINE, POSITIVE, family, parameters


def with_priors_scaled(graph: ModelGraph, factor: float) -> ModelGraph:
    """Multiply the scale of every prior that has a fixed scale parameter."""
    scalable = ON_THE_LINE | POSITIVE | {"lognormal", "multivariate_normal"}
    names = [
        name
        for name, rv in graph.latents.items()
        if family(rv) in scalable
        and not graph.parents(parameters(rv)[-1:])
        and not _is_standardised(graph, rv)
    ]
    if not names:
        raise ModelError("No prior of this model has a fixed scale. Pass a function from a scale to a model.")
    for name in names:
        rv = graph.latents[name]
        scale, inputs = parameters(rv)[-1], list(rv.owner.inputs)
        position = max(i for i, given in enumerate(inputs) if given is scale)
        inputs[position] = scale * np.float64(factor) ** (2 if family(rv) == "multivariate_normal" else 1)
        scaled = rv.owner.clone_with_new_inputs(inputs, strict=False).outputs[rv.index]
        graph = graph.substitute({rv: scaled})
    return graph


def _is_standardised(graph: ModelGraph, rv: Variable) -> bool:
    """As z is in a non-centred tau * z. Scaling it as well as tau would apply the factor twice."""
    is_standard = family(rv) == "normal" and bool(np.all(value_of(parameters(rv)[-1]) == 1))
    multipliers = graph.parents([gain_of(rv, users_of(graph))]) if is_standard else set()
    return any(family(graph.latents[name]) != "normal" for name in multipliers)
