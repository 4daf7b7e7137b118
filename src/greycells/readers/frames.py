"""A user's data frame or Parquet file, as a pandas frame whose columns have plain names."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greycells.errors import InputError
from greycells.extras import require
from greycells.readers.headers import column_names, distinct
from greycells.readers.text_file import check_unpacked, unreadable


def pandas_frame(data: Any, name: str) -> pd.DataFrame:
    """An index of dates, or one with a name, becomes a column."""
    if hasattr(data, "to_pandas"):  # as Polars and Arrow have it
        require("pyarrow", "parquet")
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame | pd.Series):
        data = pd.Series(data) if np.ndim(data) == 1 else pd.DataFrame(data)
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name in (None, "") else data.name)
    levels = [data.columns.get_level_values(level) for level in range(data.columns.nlevels)]
    frame = data.set_axis(column_names([list(map(str, level)) for level in levels]), axis=1)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.name:
        frame = frame.rename_axis("date")
    new_levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(level=new_levels).reset_index(drop=True)
    return frame.set_axis(distinct(name, list(map(str, frame.columns))), axis="columns")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def parquet_frame(path: Path) -> pd.DataFrame:
    """A field inside another becomes the column `outer.inner`."""
    pa, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    try:
        with path.open("rb") as stored:
            file = parquet.ParquetFile(stored)
            cells = file.metadata.num_rows * file.metadata.num_columns
            check_unpacked(str(path), cells, path.stat().st_size)
            return file.read().flatten().to_pandas(date_as_object=False)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise unreadable(path, error) from None
    except (pa.ArrowException, OSError, LookupError, TypeError, ValueError):  # in its metadata
        raise InputError(f"{path} is not a whole Parquet file. Save or copy it again.") from None
