"""Numbers and users' text, as they are shown."""

import math
import re
import sys
from decimal import MAX_EMAX, Context, Decimal
from typing import Any

_IN_ASCII = {
    "β": "beta",
    "λ": "lambda",
    "σ": "sigma",
    "η": "eta",
    "ℓ": "l",
    "₂": "2",
    "⁺": "+",
    "⁻": "-",
    "′": "'",
    "−": "-",
    "–": "-",
    "─": "-",
    "±": "+/-",
    "×": "x",
    "≠": "!=",
    "≤": "<=",
    "≥": ">=",
    "∞": "inf",
    "√": "sqrt",
}


def shown(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if 10 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    return str(value)


def percent(share: float | None) -> str:
    return (
        shown(None) if share is None else "over 100%" if share >= 1 else f"{float(f'{100 * share:.2g}'):g}%"
    )


def spreadsheet_safe(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula. A signed number is none."""
    is_formula = isinstance(value, str) and re.match(r"\s*(?![-+]\d*\.?\d+(e[-+]?\d+)?\Z)[-+=@]", value)
    return f"'{value}" if is_formula else value


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey, or those that its encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    plain = {ord(sign): name for sign, name in _IN_ASCII.items() if not sign.encode(encoding, "ignore")}
    text = "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
    return text.translate(plain).encode(encoding, "backslashreplace").decode(encoding)


def factor(log_value: float) -> str:
    """A number of any size, from its logarithm."""
    value = Decimal(log_value).exp(Context(prec=3, Emax=MAX_EMAX))
    return f"{value:,f}" if value < 1e6 else f"{value:.2e}"


def with_error(value: float, se: float) -> str:
    """The value to the second significant digit of its error."""
    digits = min(max(1 - math.floor(math.log10(se)), 0), 6) if 0 < se < math.inf else 3
    return f"{value:.{digits}f} ± {se:.{digits}f}"
