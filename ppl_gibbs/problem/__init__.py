"""Stating a problem: features, data, likelihoods and the PyMC model."""
