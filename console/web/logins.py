"""Who may use the console. A login is a random token, of which the store keeps only a digest."""

import hashlib
import secrets
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias, get_args

from sqlalchemy import delete, insert, select

from bitfleet._console.fleet import NotFoundError
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import logins
from bitfleet._edge.errors import BitfleetError

Role: TypeAlias = Literal["admin", "viewer"]

MAX_NAME_LENGTH = 60
_MAX_FAILURES, FAILURE_PERIOD_S = 10, 60  # from one address


class TooManyAttemptsError(BitfleetError):
    """An address has tried too many wrong tokens."""


@dataclass(frozen=True)
class Login:
    id: str
    name: str
    role: Role
    created: float

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"


class Logins:
    """They are held in memory, so that people stay signed in to see that the store has failed."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.RLock()
        self._failures, self._failures_since = Counter[str](), 0.0
        self._by_digest: dict[str, Login] = {}
        self.all()

    def all(self) -> list[Login]:
        """Read them again, since another process may have added one."""
        with self._lock, self._database.reading() as connection:
            self._by_digest = {row.digest: Login(**row.fields) for row in connection.execute(select(logins))}
            return sorted(self._by_digest.values(), key=lambda login: login.created)

    def add(self, name: str, role: Role) -> str:
        """Make a login, and return its token."""
        if role not in get_args(Role):
            raise BitfleetError("a role must be admin or viewer")
        if len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise BitfleetError(f"a login's name is at most {MAX_NAME_LENGTH} printable characters")
        token, login = secrets.token_urlsafe(24), Login(secrets.token_hex(8), name, role, time.time())
        with self._database.writing() as connection:
            connection.execute(insert(logins), {"digest": _digest(token), "fields": asdict(login)})
        return token

    def revoke(self, login_id: str) -> None:
        if login_id not in [login.id for login in self.all()]:
            raise NotFoundError("that login has been revoked already")
        digests = [digest for digest, login in self._by_digest.items() if login.id == login_id]
        with self._database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.digest.in_(digests)))
        self.all()

    def with_cookie(self, token: str) -> Login | None:
        """A cookie is signed, so its token is no guess, and is not limited."""
        return self._by_digest.get(_digest(token))

    def with_token(self, token: str, address: str) -> Login | None:
        with self._lock:
            if (now := time.monotonic()) - self._failures_since > FAILURE_PERIOD_S or not self._failures:
                self._failures, self._failures_since = Counter(), now
            if self._failures[address] >= _MAX_FAILURES:
                raise TooManyAttemptsError("too many wrong tokens have been tried; wait a minute")
            if (digest := _digest(token)) not in self._by_digest:
                self.all()
            if digest not in self._by_digest:
                self._failures[address] += 1
            return self._by_digest.get(digest)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
