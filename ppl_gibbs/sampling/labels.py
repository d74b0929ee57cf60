"""Coordinates of any type in a netCDF file, which itself holds only numbers, text and plain times."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_GROUP = "typed_labels"


def storable(tree: xr.DataTree) -> xr.DataTree:
    """Other labels become text, which any reader shows, and are kept beside that as Parquet."""
    groups = tree.to_dict()
    typed: dict[Any, Any] = {}
    for path, dataset in groups.items():
        for dim, index in dataset.indexes.items():
            is_native = isinstance(index.dtype, np.dtype) and index.dtype != object
            if not is_native and not all(type(label) is str for label in index):
                groups[path] = groups[path].assign_coords({dim: list(map(str, index))})
                # What Arrow cannot hold either, such as a mixture of types, comes back as text.
                with contextlib.suppress(TypeError, ValueError, NotImplementedError, OverflowError):
                    content = pd.DataFrame({"labels": index}).to_parquet()
                    if list(_labels(content)) == list(index):
                        typed[dim] = (f"bytes_{len(typed)}_{dim}", np.frombuffer(content, np.uint8))
    return xr.DataTree.from_dict(groups | ({_GROUP: xr.Dataset(typed)} if typed else {}))


def restored(tree: xr.DataTree) -> xr.DataTree:
    groups = tree.to_dict()
    typed = {dim: _labels(content.values.tobytes()) for dim, content in groups.pop(f"/{_GROUP}", {}).items()}
    return xr.DataTree.from_dict(
        {
            path: dataset.assign_coords({dim: typed[dim] for dim in dataset.indexes if dim in typed})
            for path, dataset in groups.items()
        }
    )


def _labels(content: bytes) -> pd.Index:
    column = pd.read_parquet(io.BytesIO(content))["labels"]
    return index_of([tuple(label) if isinstance(label, np.ndarray) else label for label in column])


def index_of(labels: list[object]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)


def by_coordinate(posterior: Any) -> Iterator[tuple[str, Any]]:
    """A label such as "w[0]", and (chain, draw), for each element of each variable."""
    for name, draws in posterior.data_vars.items():
        for index in np.ndindex(draws.shape[2:]):
            yield f"{name}{list(index) or ''}", draws.values[..., *index]
