"""A Metropolis chain written by hand for `kinds.horseshoe_logistic`. It shares no code with the estimator."""

import numba
import numpy as np

_TRUE_WEIGHTS = 3


@numba.njit
def _tilt(log_tau):
    """Draws the chain towards small scales, which it would otherwise seldom visit."""
    return -1.5 * min(max(log_tau, -8.0), -5.5)


@numba.njit
def _log_likelihood(margins):
    return -np.logaddexp(0.0, -margins).sum()


@numba.njit
def _log_half_cauchy(log_ratio):
    return -np.logaddexp(log_ratio, -log_ratio)


@numba.njit
def _weight(log_local, z, log_c2):
    return z / np.sqrt(np.exp(-2 * log_local) + np.exp(-log_c2))


@numba.njit
def _log_prior(shared, global_scale):
    log_tau, log_c2, intercept = shared
    tau = _log_half_cauchy(log_tau - np.log(global_scale)) + _tilt(log_tau)
    return tau - 2 * log_c2 - 8 * np.exp(-log_c2) - intercept**2 / 8


@numba.njit
def _log_odds(log_local, log_tau, slab):
    """Of a local scale's prior over its proposal, the prior or, so often, a half-Cauchy of scale 1."""
    return -np.log(
        1 - slab + slab * np.exp(_log_half_cauchy(log_local) - _log_half_cauchy(log_local - log_tau))
    )


@numba.njit
def _chain(signed, signs, global_scale, sweeps, rng):
    width, true = len(signed), _TRUE_WEIGHTS
    shared = np.array([-6.0, 2.0, 0.0])
    log_local, z = shared[0] + np.log(np.abs(rng.standard_cauchy(width))), rng.standard_normal(width)
    margins = _weight(log_local, z, shared[1]) @ signed
    height, log_taus = _log_likelihood(margins), np.empty(sweeps)
    for sweep in range(sweeps):
        for visit in range(width + 60 * true):
            j, slab = (visit, 0.02) if visit < width else (visit % true, 0.9)
            local = np.log(abs(rng.standard_cauchy())) + (0.0 if rng.random() < slab else shared[0])
            fresh = rng.standard_normal()
            change = _weight(local, fresh, shared[1]) - _weight(log_local[j], z[j], shared[1])
            moved = margins + change * signed[j]
            reached = _log_likelihood(moved)
            odds = _log_odds(local, shared[0], slab) - _log_odds(log_local[j], shared[0], slab)
            if np.log(rng.random()) < reached - height + odds:
                log_local[j], z[j], margins, height = local, fresh, moved, reached
        for visit in range(8):
            proposed = shared.copy()
            proposed[max(visit - 5, 0)] += 0.6 * rng.standard_normal()
            # All but the true weights' local scales follow the global one.
            followed = log_local.copy()
            followed[true:] += proposed[0] - shared[0]
            moved = _weight(followed, z, proposed[1]) @ signed + proposed[2] * signs
            gain = _log_prior(proposed, global_scale) - _log_prior(shared, global_scale)
            held = log_local[:true]
            gain += np.sum(_log_half_cauchy(held - proposed[0]) - _log_half_cauchy(held - shared[0]))
            reached = _log_likelihood(moved)
            if np.log(rng.random()) < gain + reached - height:
                shared, log_local, margins, height = proposed, followed, moved, reached
        log_taus[sweep] = shared[0]
    return log_taus


def share_below(log_scale, x, y, global_scale, rng, sweeps=63_000, parts=20):
    """The posterior probability that the log global scale lies below this, and its standard error."""
    signs = 2.0 * y - 1
    log_taus = _chain(np.ascontiguousarray(x.T * signs), signs, global_scale, sweeps, rng)
    log_taus = log_taus.reshape(parts + 1, -1)[1:]
    weights = np.exp(-np.vectorize(_tilt)(log_taus))
    below, whole = np.sum(weights * (log_taus < log_scale), axis=1), weights.sum(axis=1)
    share = below.sum() / whole.sum()
    return share, np.std(below - share * whole, ddof=1) / whole.mean() / np.sqrt(parts)
