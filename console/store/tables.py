"""The current schema. A change here needs a migration, and a test checks that the two agree.

Times are Unix seconds, except in columns whose names end in `_ms`.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "1"  # of the newest migration

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only in a column of this type


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=kind is _Serial)


settings = Table("settings", metadata, _key("name", Text), Column("value", Text))
logins = Table("logins", metadata, _key("digest", Text), Column("fields", JSON))

# The fleet. A series is one device under one model.
gateways = Table("gateways", metadata, _key("name", Text), Column("fields", JSON))
labels = Table("labels", metadata, _key("id", Integer), Column("name", Text))
devices = Table("devices", metadata, _key("id", Integer), Column("name", Text), Column("fields", JSON))
series = Table(
    "series", metadata, _key("id", Integer), Column("device", Integer), Column("model", Text), Column("fields", JSON)
)

# The history. Windows are appended to `journal`, and later merged into `blocks` and `totals`.
journal = Table("journal", metadata, _key("id", _Serial), Column("count", Integer), Column("windows", LargeBinary))
blocks = Table(
    "blocks",
    metadata,
    _key("id", _Serial),
    Column("series", Integer),
    Column("start_ms", BigInteger),
    Column("end_ms", BigInteger),
    Column("size", Integer),
    Column("windows", LargeBinary),
    Index("blocks_of_series", "series", "start_ms", "end_ms"),
    Index("blocks_by_age", "end_ms", "size"),
)
totals = Table(
    "totals",
    metadata,
    _key("series", Integer),
    _key("day", Date),
    _key("label", Integer),
    Column("duration_ms", BigInteger),
    Column("windows", BigInteger),
    sqlite_with_rowid=False,
)
events = Table(
    "events",
    metadata,
    _key("device", Integer),
    _key("time_ms", BigInteger),
    _key("kind", Text),
    _key("series", Integer),
    Column("text", Text),
    sqlite_with_rowid=False,
)

# Alarms
rules = Table("rules", metadata, _key("id", Integer), Column("fields", JSON))
alarms = Table(
    "alarms",
    metadata,
    _key("id", BigInteger),
    Column("stage", Text, index=True),
    Column("closed", Double, index=True),
    Column("fields", JSON),
)
messages = Table("messages", metadata, _key("id", Text), Column("fields", JSON))

# Teaching
episodes = Table(
    "episodes",
    metadata,
    _key("series", Integer),
    _key("start", Double),
    Column("end", Double),
    Column("due", Double, index=True),
    Column("windows", LargeBinary),
    Index("episodes_by_age", "start"),
)
annotations = Table(
    "annotations",
    metadata,
    _key("id", _Serial),
    Column("series", Integer, index=True),
    Column("start", Double),
    Column("end", Double),
    Column("label", Text),
    Column("encoder", Integer),
    Column("count", Integer),
    Column("windows", LargeBinary),
    sqlite_autoincrement=True,
)
candidates = Table(
    "candidates",
    metadata,
    _key("id", _Serial),
    Column("model", Text),
    Column("fields", JSON),
    Column("blob", LargeBinary),
)
uploads = Table("uploads", metadata, _key("model", Text), Column("fields", JSON), Column("blob", LargeBinary))

# Raw windows. Those of one `shape` can go in one file.
samples = Table(
    "samples",
    metadata,
    _key("id", Text),
    Column("device", Text, index=True),
    Column("series", Integer),
    Column("time", Double),
    Column("time_uncertain", Boolean),
    Column("shape", Text),
    Column("label", Text),
    Column("fields", JSON),
    Column("counts", LargeBinary),
    # With this, samples are listed and counted without reading their counts.
    Index("samples_by_age", "time", "id", "device", "series", "time_uncertain", "shape", "label"),
)
