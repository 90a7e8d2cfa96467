"""Opens the store, and hides the few differences between SQLite and PostgreSQL."""

import fcntl
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from bitfleet._console.config import is_url
from bitfleet._console.store import tables
from bitfleet._edge.errors import BitfleetError

Row: TypeAlias = Mapping[str, Any]

FILE_NAME = "console.db"
_SQLITE_SETTINGS = "journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 4000000", "cache_size = -1000"


class StoreError(BitfleetError):
    """The store cannot be read or written. A later attempt may succeed."""


class Database:
    """A folder, which holds an SQLite file, or a `postgresql://` URL. `name` is either, without any secret."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        self._write_lock = threading.Lock()  # SQLite has one writer at a time, and would make the others poll
        self._folder = None if is_url(location) else Path(location)
        if self._folder:
            self.name, self._engine = location, _open_sqlite(self._folder / FILE_NAME, create)
        else:
            self.name, self._engine = _open_postgresql(location)
        self._migrate(create)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection whose queries all see the same moment."""
        options = {} if self._folder else {"isolation_level": "REPEATABLE READ"}
        with self._errors("read"), self._engine.connect() as connection:
            yield connection.execution_options(**options)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction, which is on disk when the block has ended."""
        with (
            self._write_lock,
            self._errors("write to"),
            self._engine.connect() as connection,
            connection.execution_options(writes=True).begin(),
        ):
            yield connection

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other consoles out. They would take over this one's session at the broker, and reuse its ids."""
        in_use = BitfleetError(f"another console is using {self.name}; stop it, or name another store")
        if self._folder:
            with (self._folder / "console.lock").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise in_use from None
                yield
            return
        with self._errors("read"):
            connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            if not connection.scalar(text("SELECT pg_try_advisory_lock(hashtext('bitfleet ' || current_schema()))")):
                raise in_use
            yield
        finally:
            connection.invalidate()

    def shrink(self) -> None:
        """Give the room of deleted rows back to the file system. PostgreSQL reuses it by itself."""
        if self._folder:
            with self.writing() as connection:
                # Python's driver takes one step of this statement, which frees one page.
                for _ in range(connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()):
                    connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()

    def settings(self) -> dict[str, str]:
        with self.reading() as connection:
            return {row.name: row.value for row in connection.execute(select(tables.settings))}

    def set(self, name: str, value: str) -> None:
        with self.writing() as connection:
            upsert(connection, tables.settings, [{"name": name, "value": value}])

    def random_setting(self, name: str, size: int) -> str:
        """A setting of this many random bytes in hex, which is chosen when it is first needed."""
        if name not in self.settings():
            self.set(name, secrets.token_hex(size))
        return self.settings()[name]

    def _migrate(self, create: bool) -> None:
        """A store that is up to date is only read, so it opens on a full disk, and alembic takes no memory."""
        with self.reading() as connection:
            exists = inspect(connection).has_table("alembic_version")
            if exists and connection.scalar(text("SELECT version_num FROM alembic_version")) == tables.REVISION:
                return
        if not (exists or create):
            raise BitfleetError(f"{self.name} holds no history; `bitfleet console` starts one")
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing() as settings.attributes["connection"]:
            try:
                command.upgrade(settings, tables.REVISION)
            except util.CommandError:
                raise BitfleetError(f"{self.name} is from a later release; upgrade bitfleet") from None

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise StoreError(f"cannot {verb} the store {self.name}: {cause}") from None


def upsert(connection: Connection, table: Table, rows: Sequence[Row], *, add: bool = False) -> None:
    """Insert rows that all have the same columns. Those that exist are updated or, with `add`, increased."""
    if rows:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        given = [name for name in rows[0] if name not in table.primary_key.columns]
        values = {name: insert.excluded[name] + table.c[name] if add else insert.excluded[name] for name in given}
        connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values), rows)


def _open_sqlite(file: Path, create: bool) -> Engine:
    try:
        if create:
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not file.exists():
                file.touch(0o600)
        is_new = not file.stat().st_size
    except OSError as error:
        raise BitfleetError(f"cannot open the store in {file.parent}: {error.strerror}") from None
    engine = create_engine(URL.create("sqlite", database=str(file)), connect_args={"timeout": 20}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        nonlocal is_new
        connection.isolation_level = None  # the driver would begin transactions too late for a consistent read
        for setting in ("auto_vacuum = INCREMENTAL",) * is_new + _SQLITE_SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        is_new = False

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


def _open_postgresql(location: str) -> tuple[str, Engine]:
    # Errors never quote the URL, since it may hold a password.
    malformed = BitfleetError("a store must be a folder, or postgresql://user@host:port/database")
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise malformed from None
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise malformed
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    try:
        engine = create_engine(url, pool_pre_ping=True, max_overflow=-1)
    except ImportError:
        raise BitfleetError("PostgreSQL needs its driver: in a clone, run `pip install '.[postgresql]'`") from None
    return str(URL.create("postgresql", host=url.host, port=url.port, database=url.database)), engine
