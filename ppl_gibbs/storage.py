"""Reading saved results."""

from pathlib import Path
from typing import Any

import xarray as xr

import ppl_gibbs as pg
from ppl_gibbs.errors import InputError, require_format


def load(path: str | Path) -> Any:
    """An `Evidence`, or the model that `select` chose, from the file that its `save` wrote."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a netCDF file.") from error
    home = {"evidence": "Evidence", "chosen model": "ChosenModel"}.get(tree.attrs.get("kind", ""))
    if home is None:
        raise InputError(f"{path} was not saved by ppl-gibbs.")
    kind = getattr(pg, home)
    require_format(tree.attrs["format"], kind.FORMAT, path)
    return kind.from_tree(tree)
