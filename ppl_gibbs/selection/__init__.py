"""Choosing a model for a table by its evidence."""
