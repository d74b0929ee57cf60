"""Sampled answers. Everything here sees only a PyMC model, never a closed form."""
