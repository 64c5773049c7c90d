"""Qlib's binary data folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from stockloom.errors import InputError

FIELDS = ("open", "high", "low", "close", "volume", "vwap", "factor")


def is_qlib_folder(path: Path) -> bool:
    return (path / "calendars" / "day.txt").is_file() and (path / "features").is_dir()


def read_qlib_folder(folder: Path) -> pa.Table:
    """Traded days only: Qlib keeps a slot for a suspended day, with NaN or with no volume."""
    calendar = np.array(
        [line[:10] for line in (folder / "calendars" / "day.txt").read_text().split("\n") if line.strip()], "M8[D]"
    )
    tables = []
    for stock in sorted(path.parent for path in folder.glob("features/*/close.day.bin")):
        fields = {}
        for name in FIELDS:
            path = stock / f"{name}.day.bin"
            if path.is_file() and len(stored := np.fromfile(path, "<f4")):
                if not 0 <= stored[0] <= len(calendar) - len(stored) + 1:
                    raise InputError(f"{path} does not fit calendars/day.txt. The folder is damaged.")
                fields[name] = np.full(len(calendar), np.nan, np.float32)
                fields[name][int(stored[0]) :][: len(stored) - 1] = stored[1:]
        if "close" not in fields:
            continue
        traded = ~np.isnan(fields["close"])
        if "volume" in fields and (fields["volume"] > 0).any():
            traded &= fields["volume"] != 0
        columns = {"date": calendar[traded], "symbol": pa.repeat(stock.name.upper(), int(traded.sum()))}
        tables.append(pa.table(columns | {name: values[traded] for name, values in fields.items()}))
    if not tables:
        raise InputError(f"{folder} is a Qlib folder with no close.day.bin under features/.")
    return pa.concat_tables(tables, promote_options="default")


def read_qlib_members(path: Path) -> pd.DataFrame:
    """The spells in an `instruments` file, or in every such file of a Qlib folder but `all.txt`."""
    files = (
        [path] if path.is_file() else [file for file in sorted(path.glob("instruments/*.txt")) if file.stem != "all"]
    )
    names = ["symbol", "start", "end"]
    spells = [
        pd.read_csv(file, sep="\t", names=names, dtype=str, na_filter=False).assign(universe=file.stem)
        for file in files
    ]
    return pd.concat(spells, ignore_index=True) if spells else pd.DataFrame(columns=[*names, "universe"])
