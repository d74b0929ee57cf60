"""Marginal likelihoods and Gibbs-based information criteria for PyMC models."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that importing the package and `--help` stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
