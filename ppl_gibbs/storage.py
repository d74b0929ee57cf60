"""Reading saved results."""

from pathlib import Path
from typing import Any

import xarray as xr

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
    kind = tree.attrs.get("kind")
    if kind == "evidence":
        from ppl_gibbs.sampling import result

        require_format(tree.attrs["format"], result.FORMAT, path)
        return result.Evidence.from_tree(tree)
    if kind == "chosen model":
        from ppl_gibbs.selection import chosen

        require_format(tree.attrs["format"], chosen.FORMAT, path)
        return chosen.ChosenModel.from_tree(tree)
    raise InputError(f"{path} was not saved by ppl-gibbs.")
