"""Logins, the guards and the API, over real HTTP on loopback."""

import json
import logging
import ssl
import subprocess
from base64 import b64encode
from contextlib import closing

import httpx
import pytest
from brokers import wait_until
from consoles import api_client, minutes_ago
from itsdangerous import TimestampSigner
from sqlalchemy import select

from bitfleet._console.config import Config
from bitfleet._console.store import tables
from bitfleet._console.store.database import Database
from bitfleet._console.web import server
from bitfleet._console.web.addresses import is_own_host

ROUTES = [(route.method, route.path.partition("{")[0] + "1" * ("{" in route.path)) for route in server.ROUTES]


@pytest.fixture
def stranger(stack):
    return lambda console: stack.enter_context(httpx.Client(base_url=console.url, trust_env=False))


def test_nothing_is_shown_without_a_login_and_a_viewer_changes_nothing(serve, stranger):
    console = serve()
    console.gateway.status("secret-cow", minutes_ago(0))
    wait_until(lambda: "secret-cow" in console.api.get("/").text)
    nobody = stranger(console)
    with closing(api_client(console.link("viewer"))) as viewer:
        for method, path in [*ROUTES, ("GET", "/absent")]:
            answer = nobody.request(method, path, params={"device": "secret-cow"})
            assert (answer.status_code, "secret-cow" in answer.text) == (401, False), path
            is_refused = viewer.request(method, path, params={"device": "secret-cow"}).status_code == 403
            assert is_refused == (method != "GET" or path == "/api/logins"), path


def test_the_first_link_signs_in_until_it_is_revoked_and_is_neither_stored_nor_logged(
    serve, stranger, stack, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.ERROR, "httpx")
    console = serve()
    browser, token = stranger(console), console.first_link.rpartition("=")[2]
    signed_in = browser.get(console.first_link)
    assert {"httponly", "samesite=lax"} <= set(signed_in.headers["set-cookie"].lower().split("; "))
    assert (signed_in.headers["location"], browser.get("/").status_code) == ("/", 200)
    assert "default-src 'self'" in browser.get("/").headers["content-security-policy"]
    cookies = dict(browser.cookies)
    stack.close()

    console = serve()
    browser = stranger(console)
    browser.cookies.update(cookies)
    assert (console.first_link, browser.get("/").status_code) == (None, 200)
    first, own = (login["id"] for login in console.api.get("/api/logins").json()["logins"])
    assert [console.api.delete(f"/api/logins/{each}").status_code for each in (own, first)] == [400, 200]
    assert browser.get("/").status_code == browser.get("/login", params={"token": token}).status_code == 401
    assert token not in caplog.text
    assert not any(token.encode() in file.read_bytes() for file in (tmp_path / "store").iterdir())


def test_what_the_store_holds_is_not_enough_to_sign_in(serve, stranger):
    console = serve()
    assert stranger(console).get(console.first_link).status_code == 303
    with closing(Database(console.config.store)) as database, database.reading() as connection:
        settings, (row,) = database.settings(), connection.execute(select(tables.logins))

    def status(login):
        session = TimestampSigner(settings["session_key"]).sign(b64encode(json.dumps({"login": login}).encode()))
        return (
            stranger(console).get("/", headers={"cookie": f"bitfleet-{settings['id']}={session.decode()}"}).status_code
        )

    assert [status(row.digest), status(row.fields["id"])] == [401, 401]
    assert status(console.first_link.rpartition("=")[2]) == 200


def test_other_sites_other_hosts_and_large_requests_are_refused(serve, stranger):
    console = serve()
    browser = stranger(console)
    browser.post("/login", data={"token": f" {console.first_link} "})

    def add_rule(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return browser.post("/api/rules", json={"kind": "silence"}, headers=named).status_code

    assert add_rule(origin=console.url, sec_fetch_site="same-origin") == 200
    assert add_rule(origin="http://other.example") == add_rule(origin="http://127.0.0.1:1") == 403
    assert add_rule(origin="null") == add_rule() == add_rule(origin=console.url, sec_fetch_site="same-site") == 403
    assert console.api.get("/", headers={"host": "other.example"}).status_code == 400
    assert console.api.post("/api/rules", content=b" " * 200_000).status_code == 413
    assert console.api.post("/api/rules", content=iter([b"{}"])).status_code == 411
    assert console.api.get("/", params={"q": "x" * 40_000}).status_code == 431
    assert len(console.api.get("/api/rules").json()["rules"]) == 10


@pytest.mark.parametrize(
    ("settings", "own", "foreign"),
    [
        ({}, ["localhost:1", "[::1]:1", "127.0.0.1"], ["", "[", "192.0.2.1", "127.0.0.1.example", "a@localhost"]),
        ({"listen": "0.0.0.0:1"}, ["192.0.2.1:1"], ["other.example"]),
        ({"url": "https://Farm.example"}, ["farm.example"], ["farm.example.other.example"]),
    ],
)
def test_a_host_is_the_consoles_own_only_if_a_stranger_cannot_choose_it(settings, own, foreign):
    assert [host for host in own + foreign if is_own_host(Config(**settings), host)] == own


def test_wrong_tokens_are_limited_and_those_who_are_signed_in_go_on(serve, stranger, monkeypatch):
    console = serve()
    browser, guesser = stranger(console), stranger(console)
    browser.get(console.first_link)
    tries = [guesser.get("/login?token=x", headers={"x-forwarded-for": f"192.0.2.{n}"}) for n in range(6)]
    tries += [guesser.get("/api/status", headers={"authorization": "Bearer x"}) for _ in range(6)]
    assert [answer.status_code for answer in tries] == [401] * 10 + [429] * 2
    assert (guesser.get(console.first_link).status_code, browser.get("/").status_code) == (429, 200)
    monkeypatch.setattr("bitfleet._console.web.logins.FAILURE_PERIOD_S", 0)
    assert guesser.get(console.first_link).status_code == 303


def test_with_a_certificate_it_serves_tls_and_its_cookie_is_secure(serve, need, tmp_path):
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout k -out c -subj /CN=console"
    extension = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *command.split(), *extension], cwd=tmp_path, check=True, capture_output=True)
    console = serve('cert_file = "c"\nkey_file = "k"')
    answer = httpx.get(console.first_link, verify=ssl.create_default_context(cafile=tmp_path / "c"), trust_env=False)
    assert (console.url[:6], "secure" in answer.headers["set-cookie"].lower()) == ("https:", True)


def test_the_fleet_lists_trouble_first_and_is_searched_filtered_and_paged(serve, store):
    console, now = serve(store=store), minutes_ago(0)
    for name, label, fields in [
        ("a-well", "walk", {}),
        ("b-flat", "rest", {"battery": 9, "link": {"via": "chirpstack", "rssi": -97.0}}),
        ("c-dead", "walk", {"status": "offline"}),
        ("d-odd", "unknown", {}),
    ]:
        console.gateway.status(name, now, **fields)
        console.gateway.windows(name, now - 600, 10, novelty=1.5)
        console.gateway.state(name, now - 30, label)

    def listed(**query):
        return [device["device"][0] for device in console.api.get("/api/devices", params=query).json()["devices"]]

    wait_until(lambda: listed() == list("cbda") and console.api.get("/api/history").json()["windows"] == 40)
    assert [listed(view=view) for view in ("silent", "battery", "unfamiliar")] == [["c"], ["b"], ["d"]]
    assert [listed(q="WELL"), listed(state="walk"), listed(link="chirpstack")] == [["a"], ["c", "a"], ["b"]]
    assert (listed(view="attention", offset=1, limit=1), listed(version="0")) == (["b"], [])
    for method, path in ROUTES:
        if method == "GET" and not path.endswith(("order", "cost", "export")):  # those need an order or a sample
            assert console.api.get(path, params={"device": "b-flat"}).status_code == 200, path
    assert "None" not in console.api.get("/device?device=b-flat").text
    assert console.api.get("/api/history?format=csv&device=a-well").text.splitlines()[1].startswith("a-well,m,")
    console.gateway.announce("offline")
    wait_until(lambda: len(listed(view="silent")) == 4)


def test_a_bad_request_is_told_its_cause(serve):
    console = serve()
    console.gateway.result("cow", minutes_ago(0))
    wait_until(lambda: console.api.get("/api/timeline?device=cow").is_success)
    stretch = {"device": "cow", "start": 0}
    for path, body, status, cause in [
        ("/api/device?device=horse", None, 404, "no device called horse"),
        ("/api/timeline?device=cow&start=9&end=1", None, 400, "start must be before end"),
        ("/api/timeline?device=cow&columns=nan", None, 400, "columns must be a number from 1 to 2000"),
        ("/api/history?since=soon", None, 400, "since must be"),
        ("/api/devices?view=best", None, 400, "view must be one of"),
        ("/device?device=cow&day=soon", None, 400, "Day must be a date"),
        ("/api/rules", [], 400, "must be a JSON object"),
        ("/api/rules", {"kind": "label"}, 400, "needs a label"),
        ("/api/rules", {"kind": "silence", "after": 1}, 400, "after_s"),
        ("/api/alarms/acknowledge", {"ids": [5]}, 404, "no such alarm"),
        ("/api/alarms/test", {}, 400, "no [[notify]]"),
        ("/api/annotations", {"stretches": [stretch]}, 400, "give a label"),
        ("/api/annotations", {"stretches": [stretch], "label": " Unknown"}, 400, "name what it was doing"),
        ("/api/annotations", {"stretches": [stretch | {"end": 9}], "label": "x"}, 400, "nothing to learn from"),
        ("/api/models/teach", {"model": "../m"}, 404, "no model called"),
        ("/api/logins", {"name": "x", "role": "root"}, 400, "role must be"),
    ]:
        answer = console.api.request("GET" if body is None else "POST", path, json=body)
        assert (answer.status_code, cause in answer.text) == (status, True), (path, answer.text)
