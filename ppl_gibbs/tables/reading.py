"""A table file as a DataFrame of its cells, without the titles and blank rows around them."""

import csv
import io
import itertools
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from ppl_gibbs.errors import InputError, unknown

MOST_BYTES = 400_000_000
MOST_CELLS = 25_000_000
_SAMPLE_ROWS = 200


def read_table(
    path: str | Path, *, sheet: str | None = None, encoding: str = "utf-8-sig", decimal: str | None = None
) -> pd.DataFrame:
    """Read CSV, TSV, Parquet or Excel. Rows are labelled as the file numbers them; cells are typed later."""
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 10**6} MB. Keep fewer rows or columns.")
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
            frame = _below_header(_sheet(path, sheet), path)
        elif suffix in (".xls", ".ods"):
            raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")
        else:
            separator, rows = _delimited(path.read_text(encoding))
            frame = _below_header(rows, path)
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
    frame.attrs = {"decimal": decimal, "separator": separator, "source": path.name}
    return frame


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


def _sheet(path: Path, sheet: str | None) -> list[list[Any]]:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, map(str, book.sheet_names))
        sheets = pd.read_excel(book, [sheet] if sheet else None, header=None, dtype=object, na_filter=False)
    tables = {name: cells for name, cells in sheets.items() if min(cells.shape) > 1} or sheets
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets ({', '.join(map(str, tables))}). Choose one with --sheet."
        )
    return next(iter(tables.values())).to_numpy().tolist()


def _delimited(text: str) -> tuple[str, list[list[Any]]]:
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
    require_size(text.count("\n"), regularity(separator)[2])
    return separator, list(rows(separator))


def _below_header(rows: list[list[Any]], path: Path) -> pd.DataFrame:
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
    body = numbered[start + 1 :]
    for number, row in body:
        if filled(row[len(header) :]):
            raise InputError(
                f"Row {number} of {path} has {len(row)} cells, but the header (row {header_number}) "
                f"has {len(header)}. Is a separator inside an unquoted cell?"
            )
    frame = pd.DataFrame(
        [row[: len(header)] for _, row in body], index=[number for number, _ in body], dtype=object
    )
    return frame.reindex(columns=range(len(header))).set_axis([str(name) for name in header], axis=1)
