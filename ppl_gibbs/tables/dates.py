"""Texts as dates, in days since 1970."""

import itertools

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ppl_gibbs.support.arrays import Array
from ppl_gibbs.support.process import ignoring_warnings

ORDERS = ("dmy", "mdy", "ymd")
_TRIED = 16
# pandas guesses no year of two digits.
_SHORT = ["%" + f"{mark}%".join(order) for order in ORDERS for mark in "/-"] + ["%d.%m.%y", "%d-%b-%y"]


def readings(texts: pd.Series) -> dict[str, Array]:
    """For each order of day, month and year, the days; NaN where a text is no such date."""
    for quarter, month in enumerate(("01", "04", "07", "10") if texts.str.contains("Q").any() else (), 1):
        texts = texts.str.replace(
            rf"^(\d{{4}})[- ]?Q{quarter}$|^Q{quarter}[- /]?(\d{{4}})$", rf"\1\2-{month}", regex=True
        )
    tried = texts.iloc[:: 1 + len(texts) // _TRIED]
    tried = tried[tried.str.contains(r"\d")]
    with ignoring_warnings():
        guesses = {guess_datetime_format(*pair) or "" for pair in itertools.product(tried, (False, True))}
    days = {order: np.full(len(texts), np.nan) for order in ORDERS}
    for form in ["ISO8601", *sorted(guesses), *_SHORT] if len(tried) else []:
        if (orders := _orders(form)) and np.isfinite(_days(tried, form)).any():
            found = _days(texts, form)
            days |= {order: np.where(np.isnan(days[order]), found, days[order]) for order in orders}
    return days


def _orders(form: str) -> tuple[str, ...]:
    """Those that a format agrees with: all if it leaves no doubt, and none if no date is written so."""
    fields = "".join(field[0] for field in form.split("%")[1:] if field[0] in "dmyYbB")
    if (
        form == "ISO8601"
        or fields in ("Ymd", "Ym", "mY")
        or ("b" in fields.lower() and "y" in fields.lower())
    ):
        return ORDERS
    if "%m.%d" in form:
        return ()
    return (fields.lower(),) * (fields.lower() in ORDERS)


def _days(texts: pd.Series, form: str) -> Array:
    times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return ((times - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
