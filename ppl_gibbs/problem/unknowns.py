"""The parameters that have priors, as one unconstrained vector."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection
from pymc.distributions.transforms import _default_transform
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs

from ppl_gibbs.errors import ModelError
from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.numpy_mode import interpreted

from .pymc_model import in_model


class Unknowns:
    def __init__(self, priors: dict[str, Any]):
        self._names = list(priors)
        self.start = np.empty(0)
        self.is_normalised = True
        """A Potential or an ordering takes mass from the prior."""
        self._function: Any = lambda _: [0.0]
        if not priors:
            return
        with pm.Model(model=None) as model:
            values = [pm.math.as_tensor(in_model(name, prior)) for name, prior in priors.items()]
        for rv in model.free_RVs:
            if isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat)) or rv.dtype.startswith("int"):
                raise ModelError(f"The prior of {rv.name} must be proper and continuous.")
        self.is_normalised = not model.potentials and all(
            type(model.rvs_to_transforms[rv]) is type(_default_transform(rv.owner.op, rv))
            for rv in model.free_RVs
        )
        point = make_initial_point_fn(model=model)(0)
        self.start = DictToArrayBijection.map(point).data
        outputs = [model.logp(), *model.replace_rvs_by_values(values)]
        outputs, vector = join_nonshared_inputs(point, outputs, model.value_vars)
        self._function = interpreted([vector], outputs)

    def __call__(self, point: Array) -> tuple[float, dict[str, Array]]:
        """The log prior, and the value of each parameter."""
        log_prior, *values = self._function(point)
        return float(log_prior), dict(zip(self._names, map(np.array, values), strict=True))
