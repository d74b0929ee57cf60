"""Reading a PyMC model: its density, its priors and its named draws. It knows no Monte Carlo."""
