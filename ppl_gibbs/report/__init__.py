"""The result record, and its renderings: terminal, JSON, HTML and figures. It knows no statistics."""

import lazy_loader

# Each rendering loads on first use, with Matplotlib, Jinja or Rich.
__getattr__, *_ = lazy_loader.attach(__name__, ["drawing", "page", "terminal"])
