"""Sparse regression on more weights than rows: moves of one weight at a time."""
