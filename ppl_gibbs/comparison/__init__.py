"""Answers held against each other: Bayes factors, criteria, sweeps and verdicts."""

import lazy_loader

# These load on first use: the closed forms need no PyMC.
__getattr__, *_ = lazy_loader.attach(__name__, ["approximate_sweep", "sampled_criteria", "sampled_sweep"])
