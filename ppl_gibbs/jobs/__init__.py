"""Independent, seeded jobs: where they run, and how their results are kept."""
