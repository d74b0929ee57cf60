"""Exact answers: closed forms, quadrature and large-n limits. Nothing here samples a posterior by MCMC."""
