"""Reads a TOML file into frozen dataclasses, whose fields and their types are the schema."""

import dataclasses
import difflib
import math
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from bitfleet._edge.errors import BitfleetError

T = TypeVar("T")
_TYPE_DESCRIPTIONS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


class Between(NamedTuple):
    """The allowed range of a number, as in `Annotated[int, Between(1, 255)]`."""

    low: float
    high: float = math.inf


def read_settings(path: Path, schema: type[T]) -> T:
    """Read the file as an instance of `schema`. Relative paths in it are relative to the file's folder."""
    try:
        result: T = _convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), schema, "", path.absolute().parent)
    except OSError as error:
        raise BitfleetError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BitfleetError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, BitfleetError) as error:
        raise BitfleetError(f"{path}: {error}") from None
    return result


def from_table(table: dict[str, Any], schema: type[T]) -> T:
    """Check a table from elsewhere, such as a request, against `schema`. A key whose value is None counts as absent."""
    result: T = _convert_table(table, schema, "", Path())
    return result


def state_folder() -> Path:
    """Where a service keeps its files, unless its settings name a place."""
    # Unlike `Path.expanduser`, this does not raise an error for a user with no home folder.
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(os.environ.get("STATE_DIRECTORY") or Path(state_home, "bitfleet"))


def _convert(value: Any, kind: Any, key: str, folder: Path) -> Any:
    # Errors never quote the value, since it could be a misplaced secret.
    def expect(condition: bool, expected: str) -> None:
        if not condition:
            raise BitfleetError(f"{key} must be {expected}")

    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # a null counts as absent, so `X | None` is X
        return _convert(value, arguments[0], key, folder)
    if origin is Annotated:
        number, (low, high) = _convert(value, arguments[0], key, folder), arguments[1]
        expect(low <= number <= high, f"at least {low}" if high == math.inf else f"from {low} to {high}")
        return number
    if origin is Literal:
        expect(str(value) in arguments, " or ".join(f'"{choice}"' for choice in arguments))
        return str(value)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_convert(item, arguments[0], key, folder) for item in items)
    if origin is Mapping:
        expect(isinstance(value, dict), "a table")
        return {name: _convert(item, arguments[1], f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        expect(isinstance(value, dict), "a table")
        return _convert_table(value, kind, f"{key}." if key else "", folder)
    if kind is Path:
        return folder / _convert(value, str, key, folder)
    expect(type(value) is kind or (kind is float and type(value) is int), _TYPE_DESCRIPTIONS[kind])
    expect(kind is not float or math.isfinite(value), "finite")
    expect(kind is not str or (value and "\0" not in value), "text that is not empty and holds no NUL")
    return kind(value)


def _convert_table(table: dict[str, Any], schema: type[Any], parent: str, folder: Path) -> Any:
    kinds = get_type_hints(schema, include_extras=True)
    table = {name: value for name, value in table.items() if value is not None}
    for name in table:
        if name not in kinds:
            nearest = difflib.get_close_matches(name.lower(), kinds, n=1)
            hint = f'did you mean "{nearest[0]}"?' if nearest else f"the valid keys are {', '.join(kinds)}"
            raise BitfleetError(f'unknown key "{parent}{name}"; {hint}')
    for field in dataclasses.fields(schema):
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise BitfleetError(f"{parent}{field.name} is missing")
    return schema(**{name: _convert(value, kinds[name], parent + name, folder) for name, value in table.items()})
