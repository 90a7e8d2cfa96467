"""Home Assistant's history: a row for each change of an entity's state."""

from collections.abc import Iterator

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
    entity, state, changed = (pl.col(str(locate(name, sheet.names))).cast(pl.String) for name in _COLUMNS)
    blocks = [block.select(LINE, entity=entity.str.strip_chars(), state=state, time=changed) for block in sheet.blocks]
    rows = pl.concat(blocks).filter(pl.col("time").is_not_null(), pl.col("entity") != _COLUMNS[0])
    rows = rows.with_columns(seconds=parse_timestamps(rows["time"], options.time_format))
    untimed = rows.filter(pl.col("seconds").is_null(), pl.col(LINE) != sheet.unterminated_line)
    if len(untimed):
        raise BitfleetError(
            f'{sheet.place(untimed[LINE][0])}: "{untimed["time"][0][:40]}" is not a time; give --time-format'
        )
    log.unused = tuple(name for name in sheet.names if name and locate(name, _COLUMNS) is None)
    log.time = 'column "last_changed"'
    entities = rows.drop_nulls("seconds").partition_by("entity", as_dict=True)
    short_names = [str(name).split(".", 1)[-1] for (name,) in entities]
    for ((name,), changes), short in zip(entities.items(), short_names, strict=True):
        ordered = changes.sort("seconds", maintain_order=True)
        states = ordered["state"].str.strip_chars().replace(_NO_STATE, None)
        values = parse_numbers(states.replace({"on": "1", "off": "0"}), sheet.decimal_marks)
        source = Source(
            sheet.path,
            values.to_numpy().astype(np.float32)[:, None],
            sensor=short if short_names.count(short) == 1 else str(name),
            seconds=ordered["seconds"].to_numpy(),
            held=True,
        )
        if options.label in (name, short):
            log.label = f'the entity "{name}"'
            source.values, source.labels = source.values[:, :0], Categorical.of_text(states.fill_null("").to_numpy())
        elif 2 * values.count() <= (~is_blank(states)).sum():
            log.unused = tuple(dict.fromkeys([*log.unused, source.sensor]))
            continue
        elif values.null_count():
            line, text = ordered.filter(values.is_null()).select(LINE, "state").row(0)
            source.first_missing = f'{sheet.place(line)}: {name} is "{text}"'
        yield source
