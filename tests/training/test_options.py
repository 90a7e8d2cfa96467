import inspect
from dataclasses import fields
from pathlib import Path

import pytest

import bitfleet
from bitfleet._edge.learn.options import Options, options_from
from bitfleet.data import DataOptions
from bitfleet.options.data import DataKeywords
from bitfleet.options.train import ModelKeywords

MODEL = Path(__file__).parents[1] / "fixtures" / "v1" / "tuned.bfm"


@pytest.mark.parametrize("plan", [{}, {"plan": "auto"}, {"plan": "balanced"}, {"plan": "tree.mbt"}])
def test_levels_imply_counted_tables_with_any_plan(plan):
    assert options_from(levels=3, **plan).method == "counted"


@pytest.mark.parametrize("option", [{"sampling": "plain"}, {"solver": "least-squares"}, {"border_options": "-s 9"}])
def test_a_border_option_implies_the_borders_method(option):
    assert options_from(plan="auto", **option).method == options_from(**option).method == "borders"
    assert options_from(plan="one-vs-rest", **option).flat_method is None
    assert options_from(plan="tree.mbt", levels=3, **option).method == "counted"  # a control file can have both


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"levels": 3, "plan": "auto", "method": "tuned"}, "--levels is for --method counted, not tuned"),
        ({"levels": 3, "plan": "tree.mbt", "method": "borders"}, "--levels is for --method counted, not borders"),
        ({"levels": 3, "preset": "mills"}, "--levels is for --method counted, not borders"),
        ({"sampling": "plain", "plan": "auto", "method": "tuned"}, "--sampling is for --method borders, not tuned"),
        ({"solver": "constrained", "plan": "balanced", "levels": 2}, "--solver is for --method borders, not counted"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(keywords, cause):
    with pytest.raises(bitfleet.BitfleetError, match=cause):
        options_from(**keywords)


def test_an_unknown_keyword_is_refused_with_the_nearest_option():
    with pytest.raises(bitfleet.BitfleetError, match=r"train has no option flash_bytes; did you mean flash\?"):
        bitfleet.train("logs/", flash_bytes=4096)


def test_each_declared_option_has_a_matching_field():
    assert {field.name for field in fields(DataOptions)} == set(DataKeywords.__annotations__)
    resolved = {field.name for field in fields(Options)} - {"flash_bytes", "ram_bytes"} | {"flash", "ram", "preset"}
    assert resolved == set(ModelKeywords.__annotations__)


@pytest.mark.parametrize("name", [name for name in bitfleet.__all__ if inspect.isfunction(getattr(bitfleet, name))])
def test_a_public_function_names_and_types_all_its_keywords(name):
    for parameter in inspect.signature(getattr(bitfleet, name)).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


def test_counted_tables_in_a_layout_take_their_levels_from_the_border_options():
    assert options_from(preset="molitor", plan="balanced", border_options="-L 2").border_options == "-L 2"


@pytest.mark.parametrize(
    "arguments",
    [
        ("gateway", "MODEL", "--check", "--config", ""),
        ("train", "absent.csv", "-o", "m.bfm", "--report", ""),
        ("simulate", "MODEL", "absent.csv", "--report", ""),
    ],
)
def test_an_empty_path_is_refused_before_any_work(cli, arguments):
    result = cli(*(MODEL if argument == "MODEL" else argument for argument in arguments))
    assert result.exit_code == 2
    assert "folder" in result.stderr or "directory" in result.stderr


def test_one_serial_port_needs_no_list():
    assert bitfleet.check_gateway(MODEL, serial="/dev/ttyUSB0") == bitfleet.check_gateway(
        MODEL, serial=["/dev/ttyUSB0"]
    )


def test_pack_says_what_it_read(demo_blob, demo_data):
    notes = []
    bitfleet.pack(demo_blob, data=demo_data, note=notes.append)
    assert any("583" in line for line in notes)
