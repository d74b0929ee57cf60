"""NUTS, with ArviZ's diagnostics and longer chains when they are poor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from pytensor.graph.replace import graph_replace

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import available_cores, ignoring_warnings

CHAINS = 4
MOST_RHAT = 1.01
LEAST_ESS = 400
LEAST_BFMI = 0.3
_ATTEMPTS = [(1000, 0.8), (2000, 0.9), (4000, 0.97)]


@dataclass(frozen=True)
class NutsRun:
    tree: xr.DataTree
    quantities: Array
    """(chain, draw, quantity): what was diagnosed."""
    diagnostics: dict[str, float]

    @property
    def complaints(self) -> list[str]:
        worst = self.diagnostics
        tests = {
            f"R-hat is {worst['rhat']:.3f}": worst["rhat"] <= MOST_RHAT,
            f"bulk ESS is {worst['ess_bulk']:.0f}": worst["ess_bulk"] >= LEAST_ESS,
            f"tail ESS is {worst['ess_tail']:.0f}": worst["ess_tail"] >= LEAST_ESS,
            f"{worst['divergences']:.0f} transitions diverged": worst["divergences"] == 0,
            f"BFMI is {worst['bfmi']:.2f}": worst["bfmi"] >= LEAST_BFMI,
        }
        return [complaint for complaint, is_fine in tests.items() if not is_fine]


def _labelled(draws: Array) -> xr.DataArray:
    return xr.DataArray(draws, dims=["chain", "draw", "quantity"][: draws.ndim], name="quantities")


def mcse(draws: Array) -> Array:
    """ArviZ's Monte Carlo error of the mean of each quantity."""
    return az.mcse(_labelled(draws)).values


def run_nuts(model: pm.Model, seed: int, quantities: Callable[[xr.Dataset], Array], **fixed: Any) -> NutsRun:
    """Sample until the `quantities` of the posterior pass the diagnostics, or the longest attempt ends.

    Any `fixed` settings for nutpie allow one attempt only.
    """
    with ignoring_warnings(category=UserWarning):
        compiled = nutpie.compile_pymc_model(model, var_names=[rv.name for rv in model.free_RVs])
    for draws, acceptance in _ATTEMPTS[: 1 if fixed else None]:
        settings = {"draws": draws, "tune": draws // 2, "target_accept": acceptance} | fixed
        tree = nutpie.sample(
            compiled,
            chains=CHAINS,
            cores=available_cores(),
            seed=seed,
            progress_bar=False,
            save_warmup=False,
            **settings,
        )
        values = quantities(tree["posterior"].to_dataset())
        varying = values[..., np.ptp(values, axis=(0, 1)) > 0]
        run = NutsRun(tree, values, _diagnose(_labelled(varying), tree))
        if not run.complaints:
            break
    return run


def _diagnose(values: xr.DataArray, tree: xr.DataTree) -> dict[str, float]:
    statistics = tree["sample_stats"]
    return {
        "rhat": float(az.rhat(values).max()),
        "ess_bulk": float(az.ess(values, method="bulk").min()),
        "ess_tail": float(az.ess(values, method="tail", prob=(0.05, 0.95)).min()),
        "divergences": float(statistics["diverging"].sum()),
        "bfmi": float(np.min(az.bfmi(statistics["energy"].values))),
        "draws": statistics.sizes["chain"] * statistics.sizes["draw"],
        "steps_per_draw": float(statistics["n_steps"].mean()),
    }


def reparametrised(model: pm.Model, size: int, values: Callable[[Any], dict[str, Any]]) -> pm.Model:
    """The model's own density over coordinates "z". `values` must be affine, so that no Jacobian varies."""
    with pm.Model() as outer:
        named = values(pm.Flat("z", shape=size))
        replacements = {value: value.type.filter_variable(named[value.name]) for value in model.value_vars}
        pm.Potential("density", graph_replace(model.logp(), replacements))
    return outer
