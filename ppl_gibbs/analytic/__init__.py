"""Answers without sampling: closed forms, limits, quadrature and Laplace's approximation."""

from . import limits as limits
