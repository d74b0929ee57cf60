"""Plumbing that knows nothing of evidences: arrays, files, graphs and the process's settings."""
