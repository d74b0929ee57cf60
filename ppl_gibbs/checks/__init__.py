"""The validation suites. Each has `jobs` that compute, a `suite` that judges and `sections` that draw."""
