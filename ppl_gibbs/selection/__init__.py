"""Choosing a model for a table."""

import lazy_loader

# `selection.sampled` loads on first use: a Gaussian target needs no PyMC.
__getattr__, *_ = lazy_loader.attach(__name__, ["sampled"])
