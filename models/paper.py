"""The paper's model: Gaussian regression on random features. It has a closed form."""

import ppl_gibbs as pg


def problem(n=200, p=400, d=400, ridge=0.005, noise_variance=0.1, activation="relu", seed=0):
    experiment = pg.Experiment(
        p, d=d, activation=activation, standardise=True, noise_variance=noise_variance, seed=seed
    )
    return pg.Regression(*experiment.sample(n), ridge=ridge, noise_sd=experiment.noise_sd)


def build(**settings):
    return problem(**settings).model()


def log_evidence(**settings):
    return problem(**settings).exact().log_evidence
