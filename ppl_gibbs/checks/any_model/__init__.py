"""Any PyMC model: NUTS, two routes to the evidence and any known answer, held against each other."""
