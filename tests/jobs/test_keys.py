"""A stored job is reused only for the same computation."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile.ops import wrap_py
from pytensor.graph.op import Op

import ppl_gibbs as pg
from ppl_gibbs.jobs.fingerprint import fingerprint

Y = np.array([0.5, 1, 2.5])


def recursion(step, taps=(-1,)):
    def built(x, a, b):
        start = {"initial": pt.arange(2.0) + 1, "taps": [-2, *taps]}
        return (
            pytensor.scan(step, outputs_info=[start], non_sequences=[a, b], n_steps=3, return_updates=False)
            + x
        )

    return built


def lagged(taps):
    start = {"initial": pt.arange(3.0), "taps": taps}
    return lambda x, a, b: (
        x
        + pytensor.scan(
            lambda far, near, a: far + a * near,
            outputs_info=[start],
            non_sequences=[a],
            n_steps=3,
            return_updates=False,
        )
    )


STEPS = [
    recursion(lambda _, x, a, b: a * x + b),
    recursion(lambda _, x, a, b: b * x + a),
    recursion(lambda x, _, a, b: a * x + b),
    lagged([-3, -1]),
    lagged([-3, -2]),
    lambda x, a, b: (x[:, None] * Y)[1, :].set(a).sum(axis=0),
    lambda x, a, b: (x[:, None] * Y)[:, 1].set(a).sum(axis=0),
    lambda x, a, b: (x[:, None] * Y)[:, 1].inc(a).sum(axis=0),
    lambda x, a, b: (x[:, None] * Y)[[0, 1], :].set(a).sum(axis=1),
    lambda x, a, b: (x[:, None] * Y)[:, [0, 1]].set(a).sum(axis=1),
    lambda x, a, b: x * a - b,
    lambda x, a, b: x * b - a,
    lambda x, a, b: x[::-1],
    lambda x, a, b: pt.cumsum(x),
    lambda x, a, b: pt.cumprod(x),
    lambda x, a, b: pt.special.softmax((x[:, None] * Y), axis=0)[0],
    lambda x, a, b: pt.special.softmax((x[:, None] * Y), axis=1)[0],
]


def composed(steps):
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        mean = a + b * Y
        for step in steps:
            mean = STEPS[step](mean, a, b)
        pm.Normal("y", mean, 1, observed=Y)
    return model


@given(st.lists(st.integers(0, len(STEPS) - 1), min_size=2, max_size=4), st.data())
def test_graphs_with_different_densities_have_different_keys(steps, data):
    changed = [*steps]
    changed[data.draw(st.integers(0, len(steps) - 1))] = data.draw(st.integers(0, len(STEPS) - 1))
    one, other = composed(steps), composed(changed)
    assert fingerprint(one) == fingerprint(composed(steps)) is not None
    if fingerprint(one) == fingerprint(other):
        densities = [model.compile_logp(mode="FAST_COMPILE")({"a": 0.3, "b": -0.7}) for model in (one, other)]
        assert densities[0] == densities[1]


def test_each_step_has_its_own_key():
    assert len({fingerprint(composed([step])) for step in range(len(STEPS))}) == len(STEPS)


@pytest.mark.parametrize("pair", [(0, 1), (3, 4), (5, 6)])
def test_a_resumed_folder_and_the_compiled_programs_follow_a_changed_model(pair, tmp_path):
    runners = [pg.Runner(tmp_path) for _ in range(3)]
    first, second, again = (
        pg.compare({"model": composed([step])}, runner=runner, loo=False).iloc[0]
        for step, runner in zip([*pair, pair[1]], runners, strict=True)
    )
    assert [runner.computed for runner in runners] == [["model"], ["model"], []]
    assert second.equals(again)
    assert abs(first["log_evidence"] - second["log_evidence"]) > 5 * np.hypot(first["se"], second["se"])


class Doubling(Op):
    __props__, itypes, otypes = (), (pt.dscalar,), (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


def test_outside_code_has_no_key():
    wrapped = [Doubling(), wrap_py([pt.dscalar], [pt.dscalar])(np.sin), pytensor.wrap_jax(lambda t: 2 * t)]
    for function in wrapped:
        with pm.Model() as model:
            pm.Normal("y", function(pm.Normal("t")), observed=1)
        assert fingerprint(model) is None


def test_a_custom_density_is_part_of_the_key():
    def model(power):
        with pm.Model() as built:
            pm.CustomDist("y", pm.Normal("t"), logp=lambda y, t: -(abs(y - t) ** power), observed=Y)
        return built

    keys = [fingerprint(model(power)) for power in (1.5, 1.5, 3)]
    assert [one == other for one, other in itertools.pairwise(keys)] == [True, False]
