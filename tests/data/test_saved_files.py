"""However people save a file, it gives the same data as a clean one, or a message with file, line and cause."""

import gzip
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from loggers import log, motion, notes, read, table

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.spreadsheet import escape_cell, unescape_cell
from bitfleet.text import reader


def line_changed(text, number, change):
    lines = text.split("\n")
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines)


HARMLESS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 9),
    "no last line end": str.rstrip,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned spaces": lambda text: re.sub(r"([^,\n]+),?", lambda match: match[1].rjust(10), text),
    "savetxt": lambda text: "# " + text.replace(",", " "),
    "spaces round cells": lambda text: text.replace(",", " , "),
    "all quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "title": lambda text: "Wrist logger 7, left arm\n\n" + text,
    "padded title": lambda text: "Export,,,,\n,,,,\n" + text,
    "details": lambda text: "Rate,50\nDate,2024-05-15\n# firmware 2.1\n" + text,
    "serial monitor": lambda text: re.sub(r"(?m)^(?=.)", "13:05:09.123 -> ", text),
    "sep line": lambda text: "sep=,\n" + text,
    "units row": lambda text: text.replace("\n", "\ns,g,g,g,\n", 1),
    "empty rows": lambda text: line_changed(text, 40, lambda line: "\n  \n,,,,\n" + line) + "\n\n",
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "capital header": lambda text: line_changed(text, 1, str.upper),
    "one label in capitals": lambda text: line_changed(text, 50, str.upper),
    "typographic minus": lambda text: text.replace("-", "\u2212"),
    "a full stop after one label": lambda text: line_changed(text, 50, lambda line: line + "."),
    "totals": lambda text: text + "\nTotal,1.5,2.5,1200.5,\nAverage,0.0,0.0,1.0,\n",
    "newest first": lambda text: "\n".join([text.split("\n")[0], *text.split("\n")[-2:0:-1], ""]),
    "closing comment": lambda text: text + "# end of log\n",
    "last line cut in a number": lambda text: text + "24.0,0.1,-",
    "last line cut in its label": lambda text: text + "24.0,0.1,0.2,0.3,ru",
    "last line cut in quotes": lambda text: text + '24.0,0.1,0.2,0.3,"ru',
}


@pytest.fixture
def clean(tmp_path):
    return log(tmp_path / "clean.csv")


def saved(clean, change):
    path = clean.with_name("saved.csv")
    path.write_bytes(change(clean.read_text()).encode())
    return path


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_the_way_a_file_is_saved_changes_nothing(clean, change):
    expected, data = read(clean), read(saved(clean, change))
    np.testing.assert_array_equal(data.windows, expected.windows)
    assert data.labels.tolist() == expected.labels.tolist()
    assert (data.rate_hz, [name.lower() for name in data.channels]) == (50, ["ax", "ay", "az"])


def test_the_clean_file_is_read_exactly(clean):
    data = read(clean, window=100, hop=100)
    np.testing.assert_array_equal(data.windows.reshape(-1, 3), motion(1200).astype(np.float32))
    assert data.labels.tolist() == ["walk"] * 6 + ["run"] * 6


def test_decimal_commas_need_no_text_column_to_tell_them_from_separators(tmp_path):
    path = log(tmp_path / "walk.csv", label=None)
    data = read(saved(path, HARMLESS["decimal commas"]), label="file")
    np.testing.assert_array_equal(data.windows, read(path, label="file").windows)


@pytest.mark.parametrize(
    ("delimiter", "thousands", "decimal"),
    [("\t", ",", "."), (";", ".", ","), (";", " ", ","), (";", "\u202f", ","), (",", "'", ".")],
)
def test_grouped_thousands_are_read_as_the_rest_of_the_file_says(tmp_path, delimiter, thousands, decimal):
    rng, marks = np.random.default_rng(0), str.maketrans(",.", thousands + decimal)
    rpm, mass = rng.integers(500, 30_000, 60), rng.integers(-(10**7), 10**7, 60) / 4
    columns = {"rpm": [f"{value:,}" for value in rpm], "mass": [f"{value:,.2f}" for value in mass]}
    columns = {name: [value.translate(marks) for value in cells] for name, cells in columns.items()}
    data = read(table(tmp_path / "a.csv", columns | {"label": ["a", "b"] * 30}, delimiter))
    np.testing.assert_array_equal(data.windows[:, 0], np.c_[rpm, mass])


def test_a_comma_that_could_be_either_mark_is_refused_until_it_is_named(tmp_path):
    columns = {"mass": ["1,250", "9,500", "2,125"] * 4, "x": [3, 1, 2] * 4, "label": ["a", "b"] * 6}
    path = table(tmp_path / "a.tsv", columns, "\t")
    with pytest.raises(BitfleetError, match=r'line 2: column "mass" holds "1,250".*--decimal'):
        read(path)
    assert [read(path, decimal=mark).windows[0, 0, 0] for mark in ",."] == [1.25, 1250]
    assert read(table(path, columns, ";")).windows[0, 0, 0] == 1.25


@pytest.mark.parametrize("rate_hz", [50, 1, 1 / 60])
def test_dates_that_a_spreadsheet_saved_as_days_give_the_rate(tmp_path, rate_hz):
    days = np.round(45355.99 + np.arange(1200) / rate_hz / 86400, 10)
    assert read(log(tmp_path / "a.csv", t=days)).rate_hz == pytest.approx(rate_hz, rel=1e-3)


@pytest.mark.parametrize("rate_hz", [12_000, 1000, 50])
def test_seconds_since_noon_are_not_taken_for_days(tmp_path, rate_hz):
    assert read(log(tmp_path / "a.csv", t=45355 + np.arange(1200) / rate_hz)).rate_hz == rate_hz


def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path):
    path = table(tmp_path / "a.csv", {"x": ["#DIV/0!", *motion(29)[:, 0]], "z": motion(30)[:, 1], "label": "a"})
    with pytest.raises(BitfleetError, match='line 2: column "x" holds "#DIV/0!"'):
        read(path)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S.%f+02:00",
        "%Y-%m-%d %H:%M:%S.%f +0200",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d.%m.%Y %H:%M:%S.%f",
        "%d %b %Y %H:%M:%S.%f",
        "%d %B %Y %H:%M:%S.%f",
        '"%B %d, %Y %H:%M:%S.%f"',
        "%a %b %d %H:%M:%S.%f %Y",
        "%H:%M:%S.%f",
        "%M:%S.%f",
    ],
)
def test_dates_in_any_usual_format_give_the_rate(tmp_path, clean, form):
    times = [(datetime(2024, 8, 15, 12, 20, 50) + timedelta(seconds=row / 50)).strftime(form) for row in range(1200)]
    data = read(log(tmp_path / "dated.csv", t=times))
    assert data.rate_hz == 50
    np.testing.assert_array_equal(data.windows, read(clean).windows)


def test_an_unusual_date_is_refused_with_the_option_that_reads_it(tmp_path):
    times = [(datetime(2024, 5, 15) + timedelta(seconds=row)).strftime("%Y_%j_%Hh%Mm%S") for row in range(1200)]
    path = log(tmp_path / "odd.csv", t=None, time=times)
    with pytest.raises(BitfleetError, match=r"odd.csv, line 2: .*--time-format"):
        read(path)
    assert read(path, time_format="%Y_%j_%Hh%Mm%S").rate_hz == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("8.2,0.1,oops,0.3,walk", 'line 412: column "ay" holds "oops"'),
        ('8.2,"1,234",0.2,0.3,walk', 'line 412: column "ax" holds "1,234"'),
        ("8.2,0.1,0.2,0.3,walk,0.4", "line 412: more than the table's 5 cells"),
        ('8.2,0.1,0.2,0.3,5" pipe', "line 412: a quotation mark"),
    ],
)
@pytest.mark.parametrize("chunk_size", [2**23, 8000])
def test_a_damaged_line_is_named(clean, monkeypatch, line, message, chunk_size):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", chunk_size)
    path = saved(clean, lambda text: "A title\n\n" + line_changed(text, 410, lambda _: line))
    with pytest.raises(BitfleetError, match="saved.csv, " + re.escape(message)):
        read(path)


@pytest.mark.parametrize("missing", ["", "NaN", "n/a", "?", "inf", "1e99"])
def test_a_missing_value_breaks_the_recording_and_is_reported(clean, missing):
    path = saved(clean, lambda text: line_changed(text, 152, lambda _: f"3.0,0.1,{missing},0.3,walk"))
    data = read(path, window=100, hop=100)
    kept = np.r_[0:100, 151:551, 600:1200]
    np.testing.assert_array_equal(data.windows.reshape(-1, 3), motion(1200)[kept].astype(np.float32))
    assert re.search(r'1 row with a value missing.*saved.csv, line 152: column "ay"', notes(data))


@pytest.mark.parametrize("seed", range(30))
def test_a_file_gives_the_same_result_in_many_chunks_as_in_one(clean, monkeypatch, seed):
    rng, lines = np.random.default_rng(seed), clean.read_text().splitlines()
    cells = ["", "  ", " 1.5", "1.5 ", '"1.5"', "+3", "1e5", ".5", "\u22123", "nan", "inf", "n/a", "1.5x", "1_000"]
    for at in rng.integers(200, len(lines), 3):
        row = lines[at].split(",")
        row[rng.integers(4)] = rng.choice(cells)
        lines[at] = ",".join(row)
    for at in rng.integers(1, len(lines), 300):
        lines[at] += rng.choice(["\n", "\n\n", "\n,,,,", "\n  "])
    clean.write_text("\n".join(lines) + "\n")

    def outcome(chunk_size):
        monkeypatch.setattr(reader, "CHUNK_CHARACTERS", chunk_size)
        try:
            data = read(clean, window=50)
        except BitfleetError as error:
            return str(error)
        return data.windows.tobytes(), list(data.labels), re.findall(r"line \d+", notes(data))

    assert outcome(4000) == outcome(2**23)


def test_files_joined_with_their_headers_are_separate_recordings(clean):
    assert len(set(read(saved(clean, lambda text: text + text)).recordings)) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("label", ["arrêt", "Übung", "montaña", "90°", "µ€"])
def test_the_usual_encodings_need_no_option(tmp_path, monkeypatch, encoding, label):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 1000)  # the first letter outside ASCII comes late
    path = log(tmp_path / "a.csv", label=["marche"] * 600 + [label] * 600)
    path.write_bytes(("\ufeff" * encoding.endswith("be") + path.read_text("utf-8")).encode(encoding))
    assert set(read(path).labels) == {"marche", label}


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    path = log(tmp_path / "a.csv", label=["walk"] * 600 + ["走る、"] * 600)
    path.write_bytes(path.read_text("utf-8").encode("shift-jis"))
    with pytest.raises(BitfleetError, match=r"a.csv, line 602: .*--encoding"):
        read(path)
    assert set(read(path, encoding="shift-jis").labels) == {"walk", "走る、"}


def test_a_gzipped_file_is_read_and_a_truncated_one_is_refused(clean):
    packed = clean.with_suffix(".csv.gz")
    packed.write_bytes(gzip.compress(clean.read_bytes()))
    np.testing.assert_array_equal(read(packed).windows, read(clean).windows)
    packed.write_bytes(packed.read_bytes()[:-99])
    with pytest.raises(BitfleetError, match="cannot be read"):
        read(packed)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["3", "7", "42"], [3, 7, 42]),
        (["1.0", "2", "1"], [1, 2, 1]),
        (["01", "1", "1.10"], ["01", "1", "1.10"]),
        (["ходьба", "走る", unicodedata.normalize("NFD", "arrêt")], ["ходьба", "走る", "arrêt"]),
        (["a", "A", "none"], ["a", "A", "none"]),
        (["NA", "null", "True"], ["NA", "null", "True"]),
        ([" Walk ", "Walk", "WALK"], ["Walk"] * 3),
        (["=1+1", '"a,b"', "<b>"], ["=1+1", "a,b", "<b>"]),
    ],
)
def test_labels_come_back_as_they_went_in(tmp_path, written, expected):
    assert read(table(tmp_path / "a.csv", {"xyz": motion(30), "label": written * 10})).labels.tolist() == expected * 10


@given(st.text())
def test_text_for_a_spreadsheet_starts_no_formula_and_can_be_undone(text):
    written = escape_cell(text)
    assert unescape_cell(written) == text or text.startswith("'")
    assert not written.startswith(("=", "@", "\t", "\r"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, 700), st.integers(0, 60), st.text('\n\r\0",; \t#.-e19a:', max_size=5)), max_size=4
    )
)
def test_any_damage_gives_finite_windows_or_a_message(tmp_path, edits):
    path = log(tmp_path / "a.csv", rows=24)
    text = path.read_text()
    for start, length, new in edits:
        text = text[:start] + new + text[start + length :]
    path.write_bytes(text.encode())
    with suppress(BitfleetError):
        data = read(path)
        assert len(data.labels) == len(data) > 0
        assert np.isfinite(data.windows).all()
