"""Estimators of the log evidence, each set up as a careful user would. Each takes a model and a seed.

Those in `ON_THE_CUBE` take a case's `on_the_cube` instead. Some also give their number of likelihood calls.
"""

import functools

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorConstant
from scipy import linalg, special, stats


def ours(model, seed):
    import ppl_gibbs as pg

    result = pg.evidence(model, seed=seed)
    return result.log_evidence, result.diagnostics["evaluations"]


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


def _variational_gaussian(design, iterations=15):
    """Mean and covariance factor of the best Gaussian for N(v; 0, I) Π expit(design v), by quadrature."""
    nodes, weights = special.roots_hermitenorm(60)
    weights, size = weights / weights.sum(), design.shape[1]
    mean, curvature = np.zeros(size), np.full(len(design), 0.1)
    for _ in range(iterations):
        precision = np.eye(size) + (design.T * curvature) @ design
        factor = linalg.lapack.dtrtri(linalg.cholesky(precision))[0]
        sd = np.linalg.norm(design @ factor, axis=1)
        miss = special.expit(-(design @ mean)[:, None] - sd[:, None] * nodes)
        # Undamped, the mean and the curvature chase each other.
        mean = mean + 0.6 * factor @ (factor.T @ (design.T @ (miss @ weights) - mean))
        curvature = curvature + 0.6 * ((miss * (1 - miss)) @ weights - curvature)
    return mean, factor


def _signed_design(model):
    """The A with p(y | w) = Π expit(A w / prior sd), for `Bernoulli(logit_p=features @ Normal(0, sd))`."""
    (weights,), (y,) = model.free_RVs, model.observed_RVs
    prior_sd = float(np.max(weights.owner.inputs[-1].eval(mode="FAST_COMPILE")))
    features = max((v.data for v in ancestors([y]) if isinstance(v, TensorConstant)), key=np.size)
    return prior_sd * (2 * model.rvs_to_values[y].data[:, None] - 1) * features


def blackjax_by_hand(model, seed, particles=2048, stages=80, step=0.43, steps=3):
    """BlackJAX at its best on a logistic regression with more features than rows.

    It samples only the directions that the data see, whitened at a variational Gaussian, and tempers from
    that Gaussian.
    """
    import blackjax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    design = _signed_design(model)
    spectrum, axes = np.linalg.eigh(design @ design.T)
    design = axes * np.sqrt(spectrum)
    mean, factor = _variational_gaussian(design)
    # Turning to the factor's singular vectors makes the prior diagonal too: one product serves a density.
    left, scales, _ = np.linalg.svd(factor)
    offset, merged, shift = design @ mean, design @ left * scales, left.T @ mean

    @jax.custom_jvp
    def log_expit(x):
        return jnp.minimum(x, 0) - jnp.log(1 + jnp.exp(-jnp.abs(x)))

    # Only the last leapfrog step needs the value; the others then compute no logarithm.
    log_expit.defjvps(lambda tangent, _, x: tangent / (1 + jnp.exp(x)))

    def log_ratio(u):
        prior = (u**2 - (shift + scales * u) ** 2).sum() / 2 + np.log(scales).sum()
        return prior + log_expit(offset + merged @ u).sum()

    parameters = {"step_size": step, "inverse_mass_matrix": np.ones(len(mean))}
    sampler = blackjax.tempered_smc(
        lambda u: -(u**2).sum() / 2,
        log_ratio,
        functools.partial(blackjax.hmc.build_kernel(), num_integration_steps=steps),
        blackjax.hmc.init,
        blackjax.smc.extend_params(parameters),
        blackjax.smc.resampling.systematic,
        num_mcmc_steps=1,
    )

    def stage(state, inputs):
        state, info = sampler.step(inputs[0], state, inputs[1])
        return state, info.log_likelihood_increment

    @jax.jit
    def run(start, key):
        schedule = jax.random.split(key, stages), jnp.arange(1, stages + 1) / stages
        return jax.lax.scan(stage, sampler.init(start), schedule)[1].sum()

    return float(run(np.random.default_rng(seed).normal(size=(particles, len(mean))), jax.random.key(seed)))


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


ON_THE_CUBE = ("dynesty_by_hand", "nautilus_by_hand")


def dynesty_by_hand(cube, seed):
    """With enough live points in two dimensions to land on a narrow peak, and random walks in many."""
    import dynesty

    size, log_likelihood = cube
    sampler = dynesty.NestedSampler(
        lambda u: log_likelihood(u[None])[0],
        np.asarray,
        size,
        nlive=1000 if size == 2 else 500,
        sample="unif" if size < 10 else "rwalk",
        bootstrap=0,
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], sampler.ncall


def nautilus_by_hand(cube, seed):
    """Vectorised, with one network and large batches, which is several times as quick as its defaults.

    It draws until its error is about ours, and drops its exploration, as its authors advise against bias.
    """
    import nautilus

    size, log_likelihood = cube
    sampler = nautilus.Sampler(
        np.asarray, log_likelihood, size, n_live=1000, n_networks=1, n_batch=1000, vectorized=True, seed=seed
    )
    sampler.run(n_eff=30_000, discard_exploration=True)
    return sampler.log_z, sampler.n_like
