"""A table file as a DataFrame of its cells, without the titles and blank rows around them."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from ppl_gibbs.errors import InputError, require_known, unknown

from .dates import ORDERS

MOST_BYTES = 400_000_000
MOST_CELLS = 25_000_000
_SAMPLE_ROWS = 200
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_table(path: str | Path, *, sheet: str | None = None, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Read CSV, TSV, Parquet or Excel. Rows are labelled as the file numbers them; cells are typed later."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    _require_few_bytes(path, path.stat().st_size)
    separator = None
    suffix = path.suffix.lower()
    is_workbook = suffix in (".xlsx", ".xlsm")
    is_parquet = suffix in (".parquet", ".pq")
    if sheet is not None and not is_workbook:
        raise InputError(f"{path} is not an Excel workbook, so it has no sheets.")
    if encoding != "utf-8-sig" and (is_workbook or is_parquet):
        raise InputError(f"{path} is not a text file, so an encoding does not apply to it.")
    try:
        if is_parquet:
            frame = _parquet(path)
        elif is_workbook:
            frame = _below_header(_sheet(path, sheet), path, may_name_rows=False)
        elif suffix in (".xls", ".ods", ".zip"):
            raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")
        else:
            with _OPENERS.get(suffix, open)(path, "rt", encoding=encoding) as file:
                _require_few_bytes(path, len(text := file.read(MOST_BYTES + 1)))
            separator, rows = _delimited(text, may_be_spaced=".csv" not in path.name.lower())
            # After a comma, one cell too many is more likely part of a number.
            frame = _below_header(rows, path, may_name_rows=separator != ",")
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as --encoding "
            "cp1252 or utf-16."
        ) from error
    except Exception as error:  # A damaged file can fail in any layer of its reader.
        raise InputError(
            f"Cannot read {path}, which may be damaged: {type(error).__name__}: {error}"
        ) from error
    frame.attrs = {"separator": separator, "source": path.name}
    return frame


def spelt(frame: pd.DataFrame, decimal: str | None, date_order: str | None) -> pd.DataFrame:
    """The table, marked with what the user says of its numbers and dates."""
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if date_order is not None:
        require_known("date order", ORDERS, date_order := date_order.lower())
    if isinstance(frame, pd.DataFrame) and (decimal or date_order):
        frame = frame.copy(deep=False)
        frame.attrs |= {"decimal": decimal, "date_order": date_order}
    return frame


def _require_few_bytes(path: Path, count: int) -> None:
    if count > MOST_BYTES:
        raise InputError(f"{path} holds more than {MOST_BYTES // 10**6} MB. Keep fewer rows or columns.")


def require_at_most(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"The table has {count:,} {what}; the limit is {limit:,}. {remedy}")


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"The table has about {rows:,} rows and {columns:,} columns; the limit is {MOST_CELLS:,} cells. "
            "Keep fewer rows or columns."
        )


def _parquet(path: Path) -> pd.DataFrame:
    metadata = pyarrow.parquet.read_metadata(path)
    require_size(metadata.num_rows, metadata.num_columns)
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(range(1, len(frame) + 1))


@dataclass(frozen=True)
class _Percentage:
    """A workbook's cell as it is shown, and as a CSV file would hold it."""

    share: float

    def __str__(self) -> str:
        return f"{100 * self.share:.15g}%"


def _shown(cell: Any) -> Any:
    is_number = type(cell.value) in (int, float)
    if is_number and "%" in cell.number_format and "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return _Percentage(cell.value)
    return "" if cell.value is None or cell.data_type == "e" else cell.value


def _sheet(path: Path, sheet: str | None) -> list[list[Any]]:
    import openpyxl  # Slow to load.

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        if sheet is not None and sheet not in book.sheetnames:
            raise unknown("sheet", sheet, book.sheetnames)
        sheets = {}
        for own in [book[sheet]] if sheet else book.worksheets:
            own.reset_dimensions()  # Some programs write them wrongly.
            rows = [list(map(_shown, row)) for row in own.rows]
            sheets[own.title] = pd.DataFrame(_of_width(rows, max(map(len, rows), default=0)), dtype=object)
    tables = (
        {
            name: cells
            for name, cells in sheets.items()
            if min((cells != "").any(axis=axis).sum() for axis in (0, 1)) > 1
        }
        or {name: cells for name, cells in sheets.items() if cells.size}
        or sheets
    )
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets ({', '.join(map(str, tables))}). Choose one with --sheet."
        )
    return next(iter(tables.values())).to_numpy().tolist()


def _delimited(text: str, *, may_be_spaced: bool) -> tuple[str, list[list[Any]]]:
    def rows(separator: str) -> Any:
        return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)

    def regularity(separator: str) -> tuple[bool, bool, int]:
        """Commas also serve in numbers and names, so any other separator that fits is preferred."""
        counts = [
            len(row) for row in itertools.islice(rows(separator), _SAMPLE_ROWS) if any(map(str.strip, row))
        ]
        width, times = Counter(counts).most_common(1)[0] if counts else (0, 0)
        fits = width > 1 and times >= 0.6 * len(counts) and max(counts[:10]) >= width
        return fits, fits and separator != "," and times >= 0.9 * len(counts) - 4, width

    separator = max(",;\t|", key=regularity)
    if may_be_spaced and not regularity(separator)[0] and regularity(" ")[1]:
        separator = " "
    require_size(text.count("\n"), regularity(separator)[2])
    return separator, list(rows(separator))


def _below_header(rows: list[list[Any]], path: Path, *, may_name_rows: bool) -> pd.DataFrame:
    def filled(row: list[Any]) -> int:
        return sum(str(cell).strip() != "" for cell in row)

    numbered = [
        (number, row) for number, row in enumerate(rows, start=1) if any(str(cell).strip() for cell in row)
    ]
    if len(numbered) < 2:
        raise InputError(f"{path} is empty." if not numbered else f"{path} has a header but no rows.")
    counts = sorted(filled(row) for _, row in numbered[:_SAMPLE_ROWS])
    usual = counts[3 * len(counts) // 4]
    # A title fills few cells. A header fills about as many as the rows do, but may leave a corner empty.
    start = next(
        i
        for i, (_, row) in enumerate(numbered)
        if filled(row) >= max(0.75 * usual, min(usual, 2)) or (filled(row) == usual - 1 > 1)
    )
    header_number, header = numbered[start]
    if not (body := numbered[start + 1 :]):
        raise InputError(f"{path} has a header but no rows.")
    # R's write.table gives the row names no heading.
    if (
        may_name_rows
        and all(len(row) == len(header) + 1 for _, row in body)
        and any(row[-1] for _, row in body)
    ):
        header = ["", *header]
    for number, row in body:
        if filled(row[len(header) :]):
            raise InputError(
                f"Row {number} of {path} has {len(row)} cells, but the header (row {header_number}) "
                f"has {len(header)}. Is a separator inside an unquoted cell?"
            )
    numbers, rows = map(list, zip(*body, strict=True))
    return pd.DataFrame(_of_width(rows, len(header)), numbers, list(map(str, header)), dtype=object)


def _of_width(rows: list[list[Any]], width: int) -> list[list[Any]]:
    return [row[:width] + [""] * (width - len(row)) for row in rows]
