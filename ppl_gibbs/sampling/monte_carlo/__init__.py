"""Monte Carlo on a `Target`: fits, annealing routes and the verdict on them. It knows no PyMC."""
