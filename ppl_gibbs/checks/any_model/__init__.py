"""Any PyMC model: NUTS, both SMC routes and any known answer, held against each other."""
