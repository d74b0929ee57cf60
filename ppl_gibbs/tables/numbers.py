"""Texts as numbers: with either decimal mark, and with the signs and units that people put around them."""

import unicodedata
from functools import cached_property

import numpy as np
import pandas as pd

from ppl_gibbs.support.arrays import Array

_POINTED = r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[,]\d{2,3})*[,]\d{3})(?:[.]\d*)?|[.]\d+)(?:e[-+]?\d+)?"
_SPELLINGS = {".": _POINTED, ",": _POINTED.replace("[,]", "\\.").replace("[.]", ",")}
_CURRENCIES = "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc")
CURRENCY = rf"[a-zA-Z]{{0,3}}[{_CURRENCIES}]"
_WITH_A_UNIT = (
    rf"^([-+]?)\s*({CURRENCY}|[A-Z]{{3}}\s|kr\.?|Rs\.?|Fr\.|)\s*"
    r"([-+]?[.,]?[0-9][0-9.,' ’]*?(?:[eE][-+]?[0-9]+)?)"
    rf"\s*((?:[^\W\d_]|[%°{_CURRENCIES}])\S{{0,11}}|)$"
)


class Numbers:
    """Each attribute has an entry for each text."""

    def __init__(self, texts: pd.Series, is_text: Array):
        """The others were stored as numbers, so their mark is a point."""
        self._is_text, self._bare, self.units = is_text, texts.copy(), np.full(len(texts), "", object)
        is_odd = (~texts.str.fullmatch(r"-?[0-9]+(?:[.,][0-9]+)?") & texts.str.contains("[0-9]")).to_numpy()
        if is_odd.any():
            self._bare[is_odd], self.units[is_odd] = _parted(texts[is_odd])
        self._spelt = {mark: self._bare.str.fullmatch(form).to_numpy() for mark, form in _SPELLINGS.items()}
        self.is_number = self._spelt["."] | self._spelt[","]

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some text can only be read with."""
        return {
            mark
            for mark, other in (".,", ",.")
            if np.any(self._spelt[mark] & ~self._spelt[other] & self._is_text)
        }

    def is_ambiguous(self, is_point_usual: bool) -> Array:
        """As "1.318" is. Where points are usual, it takes a number without one to raise a doubt."""
        has_point, has_comma = (self._bare.str.contains(mark, regex=False).to_numpy() for mark in ".,")
        if is_point_usual and has_point[self.is_number].all():
            has_point = ~self.is_number
        return (has_point | has_comma) & self._spelt["."] & self._spelt[","] & self._is_text

    def values(self, mark: str) -> Array:
        """NaN where a text is no number with this decimal mark."""
        is_readable = np.where(self._is_text, self._spelt[mark], self._spelt["."])
        plain = self._bare.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        return plain.where(self._is_text, self._bare).where(is_readable).astype("float64").to_numpy()


def _parted(texts: pd.Series) -> tuple[Array, Array]:
    """Each bare number, and its unit."""
    texts = texts.str.normalize("NFKC").str.replace("−", "-").str.removeprefix("'")
    signed = texts.str.replace(r"^(\D*)\((.*)\)$|^(.*\d)-$", r"-\1\2\3", regex=True)
    sign, before, number, after = (part for _, part in signed.str.extract(_WITH_A_UNIT).fillna("").items())
    number = number.str.replace(r"[ '’](\d{3})\b", r"\1", regex=True).str.strip().str.lower()
    return (sign + number).to_numpy(), (before.str.strip() + after).str.lower().to_numpy()
