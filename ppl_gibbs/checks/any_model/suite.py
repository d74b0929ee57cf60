"""The checks on one model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl_gibbs.comparison.judge import MCSE_DOF, diagnostics_check
from ppl_gibbs.errors import ModelError
from ppl_gibbs.report.record import Check
from ppl_gibbs.sampling.from_pymc.graph import snapshot
from ppl_gibbs.sampling.from_pymc.model_target import ModelTarget
from ppl_gibbs.sampling.monte_carlo.replicates import CHAINS
from ppl_gibbs.support.formula_models import as_pymc

from ..suite import Suite
from . import jobs

_MOST_SHARE_SE = 0.04
_ROUTES = {"the default route": "auto", "SMC from the prior": "prior"}


class ModelSuite(Suite):
    def __init__(
        self, title: str, settings: dict[str, Any], seed: int, model: Any, potentials: Any, known: Any = None
    ):
        """`known` is the log evidence and its own standard error."""
        super().__init__(title, settings, seed, 7)
        model = as_pymc(model)
        self._arguments = {"model": model, "potentials": potentials}
        self.known = known
        graph = snapshot(model, potentials)
        if not graph.latents:
            raise ModelError("The model has no free parameters, so there is no sampler to validate.")
        if graph.discrete or ModelTarget(graph).obstacle():
            raise ModelError(
                "This suite compares with NUTS, which needs continuous latents and gradients. "
                "Use `ppl-gibbs evidence` with several seeds instead."
            )

    def plan(self) -> None:
        self.add("NUTS", jobs.nuts, **self._arguments)
        for name, route in _ROUTES.items():
            self.add(name, jobs.smc, route=route, **self._arguments)

    def assess(self) -> Iterator[Check]:
        judge = self.judge
        nuts, default, tempered = self.results.values()
        yield diagnostics_check("NUTS: diagnostics", nuts)
        both = default | {"reasons": default["reasons"] + tempered["reasons"]}
        yield judge.estimate("the two routes agree: log Z", both, tempered["log_partition"], tempered["se"])
        for name in _ROUTES:
            run = self.results[name]
            fit = nuts["fit"]
            shares, dof = self.quantile_shares(name)
            if self.known:
                yield judge.estimate(f"{name} against the known answer", run, *self.known)
            name = f"{name} against NUTS"
            doubts = run["reasons"] + nuts["reasons"]
            se = np.hypot(run["fit_se"], fit["se"])
            threshold = judge.sampled_threshold(run)
            most_se = fit["sd"] / 8 + 1e-9
            yield judge.near(
                f"{name}: mean log likelihood",
                run["fit"],
                fit["mean"],
                se,
                threshold,
                most_se,
                doubts,
                slope=fit["sd"] ** 2,
            )
            threshold = judge.threshold(dof, shares["sampled"].size)
            yield judge.worst(
                f"{name}: posterior quantiles",
                **shares,
                doubts=doubts,
                threshold=threshold,
                most_se=_MOST_SHARE_SE,
            )

    def quantile_shares(self, route: str) -> tuple[dict[str, Any], float]:
        """The share of NUTS's draws below the route's quantiles, and the degrees of freedom of its error.

        Quantiles, unlike means, have a Monte Carlo error under any tails.
        """
        smc = self.results[route]
        nuts = self.results["NUTS"]
        levels = jobs.LEVELS
        columns = [
            np.interp(quantiles, percentiles, np.linspace(0, 1, len(percentiles)))
            if percentiles[-1] - percentiles[0] > 1e-12 * abs(percentiles[0])
            else levels[:, 0]
            for quantiles, percentiles in zip(
                np.transpose(smc["quantiles"]), np.transpose(nuts["percentiles"]), strict=True
            )
        ]
        effective = min(nuts["diagnostics"]["ess_bulk"], nuts["diagnostics"]["ess_tail"])
        parts = 1 / np.array([effective, smc["effective_draws"]])
        se = np.sqrt(levels * (1 - levels) * parts.sum()).repeat(len(columns), axis=1)
        dof = parts.sum() ** 2 / np.sum(parts**2 / [MCSE_DOF, CHAINS - 1])  # Welch's.
        return {"sampled": np.transpose(columns), "exact": levels, "se": se}, dof
