"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Date, Double, Integer, LargeBinary, Text

revision, down_revision = "1", None

_Serial = BigInteger().with_variant(Integer, "sqlite")


def _create(name: str, keys: dict[str, Any], columns: dict[str, Any], **options: Any) -> None:
    key_columns = [Column(key, kind, primary_key=True, autoincrement=kind is _Serial) for key, kind in keys.items()]
    op.create_table(name, *key_columns, *map(Column, columns, columns.values()), **options)


def upgrade() -> None:
    _create("settings", {"name": Text}, {"value": Text})
    _create("logins", {"digest": Text}, {"fields": JSON})
    _create("gateways", {"name": Text}, {"fields": JSON})
    _create("labels", {"id": Integer}, {"name": Text})
    _create("devices", {"id": Integer}, {"name": Text, "fields": JSON})
    _create("series", {"id": Integer}, {"device": Integer, "model": Text, "fields": JSON})
    _create("journal", {"id": _Serial}, {"count": Integer, "windows": LargeBinary})
    _create(
        "blocks",
        {"id": _Serial},
        {"series": Integer, "start_ms": BigInteger, "end_ms": BigInteger, "size": Integer, "windows": LargeBinary},
    )
    _create(
        "totals",
        {"series": Integer, "day": Date, "label": Integer},
        {"duration_ms": BigInteger, "windows": BigInteger},
        sqlite_with_rowid=False,
    )
    _create(
        "events",
        {"device": Integer, "time_ms": BigInteger, "kind": Text, "series": Integer},
        {"text": Text},
        sqlite_with_rowid=False,
    )
    _create("rules", {"id": Integer}, {"fields": JSON})
    _create("alarms", {"id": BigInteger}, {"stage": Text, "closed": Double, "fields": JSON})
    _create("messages", {"id": Text}, {"fields": JSON})
    _create("episodes", {"series": Integer, "start": Double}, {"end": Double, "due": Double, "windows": LargeBinary})
    _create(
        "annotations",
        {"id": _Serial},
        {"series": Integer, "start": Double, "end": Double, "label": Text}
        | {"encoder": Integer, "count": Integer, "windows": LargeBinary},
        sqlite_autoincrement=True,
    )
    _create("candidates", {"id": _Serial}, {"model": Text, "fields": JSON, "blob": LargeBinary})
    _create("uploads", {"model": Text}, {"fields": JSON, "blob": LargeBinary})
    _create(
        "samples",
        {"id": Text},
        {"device": Text, "series": Integer, "time": Double, "time_uncertain": Boolean}
        | {"shape": Text, "label": Text, "fields": JSON, "counts": LargeBinary},
    )
    op.create_index("ix_samples_device", "samples", ["device"])
    op.create_index("samples_by_age", "samples", ["time", "id", "device", "series", "time_uncertain", "shape", "label"])
    op.create_index("blocks_of_series", "blocks", ["series", "start_ms", "end_ms"])
    op.create_index("blocks_by_age", "blocks", ["end_ms", "size"])
    op.create_index("episodes_by_age", "episodes", ["start"])
    for table, column in ("alarms", "stage"), ("alarms", "closed"), ("episodes", "due"), ("annotations", "series"):
        op.create_index(f"ix_{table}_{column}", table, [column])
