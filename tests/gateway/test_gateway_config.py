import pytest
from models import random_model
from rigs import MODEL

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.codec import PayloadCodec


@pytest.fixture
def check(cli, models):
    def run(toml, *arguments):
        (path := models.parent / "gateway.toml").write_text(f'models = ["models"]\n{toml}')
        return cli("gateway", "--config", path, "--check", *arguments)

    return run


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[smoothing]\nwindow = 3", 'unknown key "smoothing.window"; did you mean "windows"?'),
        ("[smoothing.labels.fall]\nhold = 3", 'unknown key "smoothing.labels.fall.hold"'),
        ("[[serial]]\nbaud = 9600", "serial.port is missing"),
        ('[[serial]]\nport = "x"\nbaud = "fast"', "serial.baud must be a whole number"),
        ("[smoothing]\nmin_confidence = 80", "smoothing.min_confidence must be from 0 to 1"),
        ("offline_after_s = nan", "offline_after_s must be finite"),
        ('[output]\nformat = "xml"', 'output.format must be "json" or "msgpack"'),
        ('[output]\nformat = "msgpack"\nhome_assistant = true', "Home Assistant reads only JSON"),
        ('[[lorawan]]\nserver = "chirpstack"\nnames = {pump = "70b3d57ed0000001"}', '"pump" is not a DevEUI'),
        ('[[lorawan]]\nserver = "chirpstack"\ntopic = "a/#/b"', "not an MQTT filter"),
        ('[broker]\npassword = "hunter2"', 'did you mean "password_env"?'),
        ('[broker]\nurl = "mqtt://me:hunter2@127.0.0.1"', "would show in the list of processes"),
        ('[broker]\nusername = "me"\npassword_env = "hunter2"', "is not set"),
        ('[broker]\nusername = "me"\npassword_file = "absent"', "cannot read the password file"),
        ('[broker]\nurl = "mqtts://127.0.0.1"\nca_file = "absent"', "cannot load the certificates"),
        ('metrics = "everywhere"', "metrics must be"),
        ("prefix = bitfleet", "line 2"),
    ],
)
def test_an_error_names_the_mistake_but_never_a_secret(check, toml, message):
    result = check(toml)
    assert result.exit_code == 2
    assert message in result.stderr
    assert "hunter2" not in result.output


def test_check_says_what_would_run_and_what_looks_misspelt(check, tmp_path):
    result = check(
        'spool = "spool"\n[model.n]\ndevices = "a*"\n[smoothing.labels.Fall]\nhold_s = 1', "--prefix", "site/2"
    )
    assert result.exit_code == 0
    for part in (
        "under site/2/",
        f"encoder {PayloadCodec(MODEL).encoder_id:04x}",
        "model.n is set",
        "labels.Fall is set",
    ):
        assert part in result.stdout
    assert not (tmp_path / "spool").exists()


def test_a_bad_or_missing_model_fails_the_check(check, cli, models):
    (models / "bad.bfm").write_bytes(b"not a model")
    for result, name in (check(""), "bad.bfm"), (cli("gateway", "--model", "absent.bfm", "--check"), "absent.bfm"):
        assert (result.exit_code, name in result.stderr) == (2, True)
    assert "no model is given" in cli("gateway", "--check").stderr


def test_two_model_files_with_the_same_name_are_refused(models, tmp_path):
    blob.save(random_model(3), tmp_path / "m.bfm")
    with pytest.raises(BitfleetError, match="would both publish as 'm'"):
        bitfleet.check_gateway(models, tmp_path / "m.bfm")


@pytest.mark.parametrize(
    ("function", "keyword", "message"),
    [
        ("gateway", "brokr", "did you mean broker"),
        ("gateway", "models", "no option models"),
        ("check_gateway", "id", "no option id"),
        ("watch", "device", "did you mean devices"),
        ("purge", "prefx", "did you mean prefix"),
    ],
)
def test_an_unknown_keyword_is_refused(function, keyword, message):
    with pytest.raises(BitfleetError, match=message):
        getattr(bitfleet, function)("x", **{keyword: "y"})


def test_options_override_the_config_file(check):
    toml = 'id = "from-file"\n[broker]\nurl = "mqtt://127.0.0.1:1"'
    plan = check(toml, "--id", "barn", "--broker", "mqtt://127.0.0.1:2", "--serial", "a", "--serial", "b").stdout
    assert "gateway 'barn': frames and results under bitfleet/ on mqtt://127.0.0.1:2" in plan
    assert plan.count("at 115200 baud") == 2
