"""Home Assistant's history: a row for each change of an entity's state."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.options import DataOptions
from bitfleet.data.source import Categorical, ReadLog, Source
from bitfleet.data.tables.cells import is_blank, parse_numbers, parse_timestamps
from bitfleet.data.tables.sheet import LINE, Sheet
from bitfleet.data.vocabulary import locate

_COLUMNS = ("entity_id", "state", "last_changed")
_NO_STATE = ("unavailable", "unknown")


def is_history(sheet: Sheet) -> bool:
    return all(locate(name, sheet.names) is not None for name in _COLUMNS)


def read_history(sheet: Sheet, options: DataOptions, log: ReadLog) -> Iterator[Source]:
    """A stream for each entity whose states are numbers or on and off, and for the one that `--label` names."""
    log.time = 'column "last_changed"'
    log.unused = tuple(name for name in sheet.names if name and locate(name, _COLUMNS) is None)
    entities: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for block in sheet.blocks:
        for (name,), changes in _parse(block, sheet, options).partition_by("entity", as_dict=True).items():
            is_label = options.label in (name, _short(str(name)))
            entities[str(name)].append(changes.select("seconds", "state" if is_label else "value", "is_filled", LINE))
    short_names = list(map(_short, entities))
    for name, short in zip(list(entities), short_names, strict=True):
        changes = pl.concat(entities.pop(name)).sort("seconds", maintain_order=True)
        sensor, seconds = short if short_names.count(short) == 1 else name, changes["seconds"].to_numpy()
        source = Source(sheet.path, np.empty((len(changes), 0), np.float32), sensor=sensor, seconds=seconds, held=True)
        if "state" in changes.columns:
            log.label = f'the entity "{name}"'
            yield replace(source, labels=Categorical.of_text(changes["state"].fill_null("").to_numpy()))
        elif 2 * changes["value"].count() > changes["is_filled"].sum():
            missing = [
                f"{sheet.place(line)}: {name} has no reading"
                for line in changes.filter(pl.col("value").is_null())[LINE][:1]
            ]
            yield replace(source, values=changes["value"].to_numpy()[:, None], first_missing="".join(missing))
        else:
            log.unused = (*log.unused, sensor)


def _short(entity: str) -> str:
    """The name without its domain, such as "sensor."."""
    return entity.split(".", 1)[-1]


def _parse(block: pl.DataFrame, sheet: Sheet, options: DataOptions) -> pl.DataFrame:
    entity, state, time = (
        pl.col(str(locate(name, sheet.names))).cast(pl.String).str.strip_chars() for name in _COLUMNS
    )
    rows = block.select(LINE, entity=entity, state=state.replace(_NO_STATE, None), time=time)
    rows = rows.filter(pl.col("time").is_not_null(), pl.col("entity") != _COLUMNS[0])
    values = parse_numbers(rows["state"].replace({"on": "1", "off": "0"}), sheet.decimal_marks).cast(pl.Float32)
    rows = rows.with_columns(
        seconds=parse_timestamps(rows["time"], options.time_format),
        value=values.set(~values.is_finite().fill_null(False), None),
        is_filled=~is_blank(rows["state"]),
    )
    untimed = rows.filter(pl.col("seconds").is_null(), pl.col(LINE) != sheet.unterminated_line)
    if len(untimed):
        text = untimed["time"][0][:40]
        raise BitfleetError(f'{sheet.place(untimed[LINE][0])}: "{text}" is not a time; give --time-format')
    return rows.drop_nulls("seconds")
