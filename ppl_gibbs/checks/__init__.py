"""Holding sampled answers against exact ones, and the suites made of those checks."""
