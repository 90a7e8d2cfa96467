"""The schema, the settings, and what the console's process loads."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from consoles import eventually
from sqlalchemy import inspect, text

from bitfleet import BitfleetError
from bitfleet._console.config import Config
from bitfleet._console.store.database import Database
from bitfleet._console.store.tables import metadata


def test_the_migrations_give_the_current_schema(store):
    with closing(Database(store)) as database, database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        for name, table in metadata.tables.items():
            assert (
                inspect(connection).get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            )


def test_a_store_of_a_later_release_is_refused(store):
    with closing(Database(store)) as database, database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(BitfleetError, match="from a later release"):
        Database(store)


def test_a_second_console_is_refused_and_no_message_has_the_stores_password(either_rig, broker, cli):
    result = cli("console", "--store", either_rig.config.store, "--broker", broker.url, "--listen", "127.0.0.1:0")
    assert (result.exit_code, "another console is using" in result.stderr) == (2, True)
    assert "s3cret" not in result.output


def test_a_database_that_is_missing_or_damaged_is_named(postgresql, tmp_path, cli):
    (tmp_path / "console.db").write_bytes(b"not a database" * 100)
    for store, cause in (f"{postgresql}/absent", '"absent" does not exist'), (tmp_path, "file is not a database"):
        result = cli("history", "--store", store)
        assert (result.exit_code, cause in result.stderr, "s3cret" in result.stderr) == (2, True, False)


def test_paths_in_the_settings_are_relative_to_their_file_and_options_override_them(tmp_path):
    (file := tmp_path / "c.toml").write_text('\ufeffstore = "s"\r\nmodels = "m"\r\nprefix = "farm"\r\nlisten = ":80"')
    config = Config.read(file)
    assert (config.store, config.models, config.prefix) == (str(tmp_path / "s"), tmp_path / "m", ("farm",))
    assert config.address() == ("127.0.0.1", 80)
    assert Config.read(file, store="postgresql://db/x", listen="[::1]:81").address() == ("::1", 81)
    assert Config().address()[0] == "127.0.0.1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('timezone = "UTC"', 'did you mean "time_zone"?'),
        ('time_zone = "Mars/Olympus"', "time_zone must be a name of the IANA database"),
        ('listen = "8080x"', 'listen must be "host:port"'),
        ('url = "https://example.org/console"', "url must be an address with no path"),
        ('store = "mysql://me:s3cret@127.0.0.1/x"', "a store must be a folder, or postgresql://"),
        ('models = "absent"', "is not a folder"),
        ('cert_file = "absent.crt"', "cannot load the certificate"),
        ("keep.days = 0", "keep.days must be at least"),
        ("[[notify]]", "exactly one of url, url_file and url_env"),
        ('[[notify]]\nurl = "nosuch://s3cret"', "[[notify]] number 1 is not one URL that apprise accepts"),
        ('[[notify]]\nurl_env = "BITFLEET_ABSENT"', "url_env names is not set"),
    ],
)
def test_a_mistake_in_the_settings_is_named_and_no_secret_is(tmp_path, broker, cli, caplog, settings, message):
    defaults = {"store": '"store"', "listen": '"127.0.0.1:0"'}
    lines = [f"{key} = {value}" for key, value in defaults.items() if not settings.startswith(key)]
    (file := tmp_path / "console.toml").write_text("\n".join([*lines, settings]))
    result = cli("console", "--config", file, "--broker", broker.url)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "s3cret" not in result.output + caplog.text


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("bitfleet.cli, bitfleet._gateway.service", {"sqlalchemy", "alembic", "starlette", "uvicorn", "apprise"}),
        ("bitfleet.cli, bitfleet._console.service", {"numba", "scipy", "sklearn", "apprise", "psycopg"}),
    ],
)
def test_neither_service_loads_the_others_libraries(module, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())


def test_a_store_of_release_0_2_0_gives_the_same_answers(serve, tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures" / "v2"
    for name, copy in {"console.db": "store/console.db", "default.bfm": "models/collar.bfm"}.items():
        (tmp_path / copy).parent.mkdir()
        shutil.copy(fixtures / name, tmp_path / copy)
    api, expected = (
        serve("keep.days = 36500", models=tmp_path / "models").api,
        json.loads((fixtures / "console.json").read_bytes()),
    )
    for path, rows in expected["answers"].items():
        key = {"alarms": "open", "episodes": "groups"}.get(path, path.partition("?")[0])
        answered = api.get(f"/api/{path}").json()[key]
        assert rows, path
        assert all(any(each.items() >= row.items() for each in answered) for row in rows), path
    (model,) = eventually(lambda: api.get("/api/models").json()["models"])
    assert model["candidate"]["version"] == expected["candidate"]
