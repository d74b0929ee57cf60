"""The result record, and its renderings: terminal, JSON, HTML and figures."""
