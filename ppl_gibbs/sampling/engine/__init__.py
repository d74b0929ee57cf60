"""The evidence estimator: Gaussian fits, annealing routes and the verdict on them."""
