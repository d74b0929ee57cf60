"""The suite that reproduces the paper. Each topic has `plan` and `assess`."""
