"""Other likelihoods: the evidence and NUTS against quadrature, and simulation-based calibration."""
