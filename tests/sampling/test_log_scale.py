"""Keeping logarithms changes no value that floats can hold."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

from ppl_gibbs.sampling.from_pymc.log_scale import on_log_scale
from ppl_gibbs.support.numpy_mode import AS_WRITTEN

A, B, S = pt.vector(shape=(3,)), pt.vector(shape=(3,)), pt.scalar()
ZEROS = np.zeros(3)
LEAVES = [
    *(A, S, pt.exp(A), pt.exp(S), pt.sigmoid(B)),
    *(pt.constant(np.array(value, float)) for value in ([0, 1, 2], [-1, 1, 2], 2, 0)),
]
UNARY = [
    *(pt.exp, pt.sigmoid, pt.softplus, pt.log, pt.log1p, pt.abs, pt.sqrt, pt.sqr, pt.neg, pt.reciprocal),
    *(pt.sign, pt.sum, pt.mean, pt.prod, pt.max, pt.cumsum),
    lambda x: 1 - x,
    lambda x: x - ZEROS,
    lambda x: pt.log1p(-x),
    lambda x: 0.5 * pt.erfc(x),
    lambda x: pt.atleast_1d(x)[[0, 0, -1]],
    lambda x: pt.special.softmax(x + ZEROS, axis=-1),
    lambda x: x > 0,
    lambda x: pt.eq(0, x),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.true_div, pt.pow, pt.second),
    lambda x, y: pt.switch(A > 0, x, y),
    lambda x, y: pt.switch(x, x, y),
    lambda x, y: pt.stack([x.sum(), y.sum(), x.sum()]),
    lambda x, y: pt.concatenate([(x + ZEROS)[:1], (y + ZEROS)[1:]]),
    lambda x, y: (x + ZEROS)[[0, 0]].inc(y.sum()),
]


def expression(rng, depth):
    if not depth:
        return LEAVES[rng.integers(len(LEAVES))]
    choices = [UNARY, BINARY][arity := rng.integers(2)]
    inputs = [expression(rng, depth - 1) for _ in range(arity + 1)]
    return choices[rng.integers(len(choices))](*inputs).astype("float64")


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_keep_their_values(seed):
    rng = np.random.default_rng(seed)
    for _ in range(300):
        plain = expression(rng, rng.integers(1, 3))
        outputs = [plain, pt.log(pt.abs(plain) + 1), pt.log(plain)]
        function = pytensor.function(
            [A, B, S], [*outputs, *on_log_scale(outputs)], mode=AS_WRITTEN, on_unused_input="ignore"
        )
        assert not any(isinstance(node.op, OpFromGraph) for node in function.maker.fgraph.apply_nodes)
        with np.errstate(all="ignore"):
            *before, value, shifted, log = function(*rng.uniform(-1, 1, (2, 3)), rng.uniform(-1, 1))
        np.testing.assert_allclose(value, before[0], atol=1e-9, strict=True)
        np.testing.assert_allclose(shifted, before[1], atol=1e-9, strict=True)
        # A difference that is zero but for rounding has any logarithm.
        is_clear = ~(np.abs(before[0]) < 1e-9)
        np.testing.assert_allclose(log[is_clear], before[2][is_clear], atol=1e-6)
