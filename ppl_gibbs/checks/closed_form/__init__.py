"""NUTS and SMC against the closed-form Gibbs posterior."""
