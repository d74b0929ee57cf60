"""Estimators of the log evidence, each set up as a careful user would. Each takes a model and a seed."""

import numpy as np
import pymc as pm
from scipy import special, stats


def ours(model, seed):
    import ppl_gibbs as pg

    return pg.evidence(model, seed=seed).log_evidence


def sample_smc(model, seed):
    """PyMC's defaults, with a chain on each of two cores."""
    tree = pm.sample_smc(
        model=model, chains=2, cores=2, random_seed=seed, progressbar=False, compute_convergence_checks=False
    )
    chains = [float(np.ravel(chain)[-1]) for chain in tree["sample_stats"]["log_marginal_likelihood"].values]
    return special.logsumexp(chains) - np.log(2)


def _flat_densities(model):
    from pymc.sampling.jax import get_jaxified_graph

    shapes = [model.initial_point()[value.name].shape for value in model.value_vars]
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
    function = get_jaxified_graph(model.value_vars, [model.varlogp, model.datalogp])
    return lambda x: function(
        *(x[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False))
    )


def blackjax_smc(model, seed, particles=1000, step=0.15, steps=10, moves=2, ess=0.8):
    """Adaptive tempering with HMC, for one vector with a normal prior; `step` is in prior sds."""
    import blackjax
    import jax

    (weights,) = model.free_RVs
    prior_sd = float(np.max(weights.owner.inputs[-1].eval(mode="FAST_COMPILE")))
    size, densities = int(np.prod(weights.type.shape)), _flat_densities(model)
    parameters = {
        "step_size": step * prior_sd,
        "inverse_mass_matrix": np.ones(size),
        "num_integration_steps": steps,
    }
    sampler = blackjax.adaptive_tempered_smc(
        lambda x: densities(x)[0],
        lambda x: densities(x)[1],
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        blackjax.smc.extend_params(parameters),
        blackjax.smc.resampling.systematic,
        ess,
        num_mcmc_steps=moves,
    )
    key, advance, total = jax.random.key(seed), jax.jit(sampler.step), 0.0
    state = sampler.init(prior_sd * jax.random.normal(key, (particles, size)))
    while state.tempering_param < 1:
        key, subkey = jax.random.split(key)
        state, info = advance(subkey, state)
        total += float(info.log_likelihood_increment)
    return total


def bridge(model, seed, draws=2000):
    """nutpie, then Meng and Wong's optimal bridge to a normal fitted to the other half of the draws."""
    import jax
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    tree = nutpie.sample(
        compiled, draws=draws, chains=4, cores=2, seed=seed, progress_bar=False, store_unconstrained=True
    )
    fitting, scoring = map(
        np.concatenate, np.split(tree["sample_stats"]["unconstrained_draw"].values, 2, axis=1)
    )
    proposal = stats.multivariate_normal(fitting.mean(axis=0), np.cov(fitting.T), seed=seed)
    densities = _flat_densities(model)
    log_density = jax.jit(jax.vmap(lambda x: sum(densities(x))))
    proposed = proposal.rvs(len(scoring)).reshape(scoring.shape)
    at_posterior, at_proposal = (np.asarray(log_density(x)) - proposal.logpdf(x) for x in (scoring, proposed))
    estimate = np.median(at_posterior)
    for _ in range(1000):
        numerator = special.logsumexp(at_proposal - np.logaddexp(at_proposal, estimate))
        previous, estimate = estimate, numerator - special.logsumexp(-np.logaddexp(at_posterior, estimate))
        if abs(estimate - previous) < 1e-8:
            break
    return estimate


def nested(model, seed):
    """dynesty's defaults, for one variable with a standard normal prior."""
    import dynesty

    (value,) = model.value_vars
    shape = model.initial_point()[value.name].shape
    likelihood = model.compile_fn(model.datalogp, inputs=[value], point_fn=False)
    sampler = dynesty.NestedSampler(
        lambda x: float(likelihood(x.reshape(shape))),
        special.ndtri,
        int(np.prod(shape)),
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1]
