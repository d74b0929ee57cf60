"""Other likelihoods: SMC and NUTS against quadrature, and simulation-based calibration."""
