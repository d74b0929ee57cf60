"""Stopping a call, watching it, and what it says when it declines."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st

import ppl_gibbs as pg
from ppl_gibbs.sampling.monte_carlo.verdict import Findings, verdict

ENDLESS = """
import signal, pymc as pm, ppl_gibbs as pg
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell hands it on ignored.
with pm.Model() as model:
    x = pm.Normal("x", 0, pm.HalfNormal("tau"), shape=500)
    pm.Poisson("y", pm.math.exp(x), observed=[0, 1, 2, 5] * 125)
pg.evidence(model, target_se=1e-6, max_seconds=60)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_an_interrupt_ends_the_call():
    ours, theirs = os.openpty()
    with subprocess.Popen([sys.executable, "-c", ENDLESS], stderr=theirs) as child:
        os.close(theirs)
        try:
            shown = b""
            while b"aiming for" not in shown:
                shown += os.read(ours, 4096)
            child.send_signal(signal.SIGINT)
            while b"KeyboardInterrupt" not in shown:
                shown += os.read(ours, 4096)
            assert child.wait(60) == -signal.SIGINT
        finally:
            child.kill()
            os.close(ours)


def test_the_clock_keeps_the_estimate_so_far():
    case = zoo.centred_eight_schools()
    pg.evidence(case.model)
    result = pg.evidence(case.model, target_se=1e-7, budget=10**12, max_seconds=3)
    assert abs(result.log_evidence - case.log_evidence) < 5 * result.se < 0.1
    assert "`max_seconds`" in result.reasons[0]
    assert "rerun may differ" in result.notes[0]


def test_no_time_for_any_estimate(tmp_path):
    model = zoo.centred_eight_schools().model
    result = pg.evidence(model, max_seconds=1e-3)
    assert np.isnan(result.log_evidence)
    assert "no estimate yet" in result.reasons[0]
    assert "NOT RELIABLE" in repr(result)
    result.save(tmp_path / "cut.nc")
    assert not pg.load(tmp_path / "cut.nc").reliable
    table = pg.compare({"cut": result, "whole": pg.evidence(model)})
    assert not table["ranking_reliable"].any()
    with pytest.raises(pg.InputError, match="max_seconds"):
        pg.evidence(model, max_seconds=0)


def test_a_declined_result_names_the_variable_at_fault():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("signed", shape=12) ** 2, 0.3, observed=np.linspace(2, 4, 12))
        pm.Normal("z", pm.Cauchy("harmless", 0, 1), 1, observed=[0.1, 0.3])
    reasons = pg.evidence(model, route="fitted").reasons
    assert "'signed'" in reasons[0]
    assert "harmless" not in reasons[0]


def test_past_the_limit_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=250_001), observed=np.zeros(250_001))
    with pytest.raises(pg.ModelError, match="250,000"):
        pg.evidence(model)


@given(
    st.sampled_from(
        ["se", "spread", "missed", "unresolved", "dominated", "heaviest", "diverging", "rise", "shortfall"]
    ),
    st.floats(0, 3),
    st.floats(0, 3),
)
def test_a_worse_finding_never_earns_more_trust(name, size, extra):
    sound = Findings(se=0.01, spread=0.05)
    milder, worse = (verdict(replace(sound, **{name: value}), 0.1) for value in (size, size + extra))
    assert not verdict(sound, 0.1)
    assert len(worse) >= len(milder)
    assert verdict(replace(sound, **{name: 3.0}), 0.1)
