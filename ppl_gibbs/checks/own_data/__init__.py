"""A user's regression: the samplers' checks, and beside them the analytic value and the limit."""
