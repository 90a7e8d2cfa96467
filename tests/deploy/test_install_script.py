"""install.sh and the broker's settings, with the real mosquitto and the real gateway, in a temporary root."""

import os
import subprocess

import pytest
from brokers import wait_until
from temporary_root import NAMESPACES, temporary_root

CONFIGURE = "echo secret >/run/password; deploy/mosquitto/configure.sh /run/password"
OWN_CONF = "/etc/mosquitto/conf.d/own.conf"
LISTENER = "listener 1883 127.0.0.1\n"
ACL_OF_0_1_0 = """\
# A device logs in under its own name. It may send its frames and read its own results, and nothing else.
pattern write bitfleet/%u/up
pattern read bitfleet/%u/#

user gateway
topic readwrite bitfleet/#
topic readwrite homeassistant/#

user viewer
topic read bitfleet/#

user homeassistant
topic read bitfleet/#
topic readwrite homeassistant/#
"""


@pytest.fixture
def root(need, tmp_path):
    for program in "mosquitto", "mosquitto_pub", "ip", "nsenter":
        need(program)
    if os.geteuid() or subprocess.run(["unshare", *NAMESPACES, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a temporary root needs root's right to mount")
    with temporary_root(tmp_path) as temporary:
        yield temporary


def start_own_broker(root, settings, path=OWN_CONF):
    root.run("mosquitto_passwd -c -b /etc/mosquitto/passwd owner secret; chown mosquitto /etc/mosquitto/passwd")
    root.run(f"cat >>{path}; systemctl start mosquitto", stdin=settings)


def accepts(root, login=""):
    return root.run(f"mosquitto_pub -h 127.0.0.1 -t t -m m -q 1 {login}", check=False).returncode == 0


def queues(root, count, login=""):
    """How many of `count` messages the broker keeps for a client that is away."""
    client = f"-h 127.0.0.1 -t queue -q 1 {login}"
    return int(
        root.run(f"""
            mosquitto_sub {client} -c -i away -E
            seq {count} | mosquitto_pub {client} -l
            mosquitto_sub {client} -c -i away -C {count} -W 5 2>/dev/null | wc -l
        """).stdout
    )


def test_a_new_machine_gets_a_secured_broker_and_a_gateway_and_a_console_that_are_online(root):
    root.run("touch /run/absent-mosquitto; mkdir /run/small; mount -t tmpfs -o size=1m tmpfs /run/small")
    output = root.run("TMPDIR=/run/small deploy/install.sh").stdout
    assert "Installed. The gateway reports: online" in output
    assert "http://127.0.0.1:24884/login?token=" in output
    assert root.read("/run/bitfleet-console.status") == "online"
    assert "token=" not in root.read("/run/bitfleet-console.log")
    root.run("runuser -u bitfleet-console -- mkdir /etc/bitfleet/models/m.bfm.versions")
    root.run("! runuser -u bitfleet -- cat /etc/bitfleet/console-password")
    assert not accepts(root)
    assert accepts(root, '-u gateway -P "$(cat /etc/bitfleet/password)"')


def test_a_broker_with_its_own_logins_stays_up_and_success_waits_for_the_gateways_login(root):
    start_own_broker(root, f"{LISTENER}password_file /etc/mosquitto/passwd\n")
    broker = root.read("/run/mosquitto.pid")
    refused = root.run("deploy/install.sh", check=False)
    assert refused.returncode == 1
    assert "Not authorized" in refused.stdout
    assert "Installed" not in refused.stdout
    assert root.read("/run/mosquitto.pid") == broker
    root.run('mosquitto_passwd -b /etc/mosquitto/passwd gateway "$(cat /etc/bitfleet/password)"')
    root.run("systemctl restart mosquitto")
    output = root.run("deploy/install.sh").stdout
    assert "Installed" in output
    assert "the console did not come online" in output
    assert accepts(root, "-u owner -P secret")


@pytest.mark.parametrize(("store", "has_driver"), [("postgresql://127.0.0.1/bitfleet", True), ("/srv/postgres", False)])
def test_the_release_has_the_driver_if_the_consoles_store_is_postgresql(root, store, has_driver):
    root.write("/etc/bitfleet/console.toml", f'store = "{store}"\n')
    root.run("rmdir /run/systemd/system; deploy/install.sh --no-broker --no-console")
    assert root.read("/run/pip-arguments").endswith("[postgresql]\n") == has_driver


def test_a_gateway_that_exits_at_once_is_a_failure_that_removes_no_release(root):
    root.write(
        "/etc/bitfleet/gateway.toml", 'models = ["models"]\nspool = "/var/lib/bitfleet"\nmetrics = "127.0.0.1:1883"\n'
    )
    root.run("systemctl start mosquitto; mkdir -p /opt/bitfleet/releases/working")
    failed = root.run("deploy/install.sh --no-broker", check=False)
    assert (failed.returncode, "Installed" in failed.stdout) == (1, False)
    assert "cannot serve metrics" in root.read("/run/bitfleet.log")
    root.run("test -d /opt/bitfleet/releases/working")


@pytest.mark.parametrize(
    ("settings", "path", "login"),
    [
        (f"{LISTENER}allow_anonymous true\n", OWN_CONF, ""),
        (f"{LISTENER}password_file /etc/mosquitto/passwd\n", "/etc/mosquitto/mosquitto.conf", "-u owner -P secret"),
        (
            f"per_listener_settings true\n{LISTENER}password_file /etc/mosquitto/passwd\n",
            OWN_CONF,
            "-u owner -P secret",
        ),
        ("listener 1883 127.0.0.1\r\nallow_anonymous true\r\n", OWN_CONF, ""),
    ],
    ids=["anonymous listener", "password file", "settings for each listener", "saved on Windows"],
)
def test_a_configured_broker_is_not_interrupted_and_restarts_with_a_longer_queue(root, settings, path, login):
    start_own_broker(root, settings, path)
    broker = root.read("/run/mosquitto.pid")
    assert "settings of its own" in root.run(f"{CONFIGURE} --secure-broker", check=False).stdout
    assert "sudo systemctl restart mosquitto" in root.run(CONFIGURE).stdout
    assert root.read("/run/mosquitto.pid") == broker
    root.run("systemctl restart mosquitto")
    assert queues(root, 1100, login) == 1100


def test_the_owners_limit_on_the_queue_stays(root):
    start_own_broker(root, "max_queued_messages 5000\n")
    root.run(CONFIGURE)
    assert root.run("ls /etc/mosquitto/conf.d").stdout.split() == ["own.conf"]


def test_a_stock_broker_keeps_its_anonymous_clients_until_it_is_secured_on_request(root):
    root.run(f"systemctl start mosquitto; {CONFIGURE}")
    assert queues(root, 1100) == 1100
    root.run(f"{CONFIGURE} --secure-broker")
    assert not accepts(root)
    assert accepts(root, "-u gateway -P secret")


def test_settings_that_stop_the_broker_are_taken_back(root):
    root.write("/etc/mosquitto/bitfleet.acl", "topic nonsense a\n")
    failed = root.run(f"systemctl start mosquitto; {CONFIGURE} --secure-broker", check=False)
    assert (failed.returncode, "runs without it again" in failed.stdout) == (2, True)
    assert accepts(root)


def test_mosquitto_is_not_installed_beside_another_broker(root):
    root.run(f"touch /run/absent-mosquitto; systemctl start mosquitto; {CONFIGURE}; test -e /run/absent-mosquitto")
    assert accepts(root)


def test_a_broker_that_an_earlier_release_took_down_is_a_failure_that_names_the_way_out(root):
    start_own_broker(root, f"{LISTENER}password_file /etc/mosquitto/passwd\n")
    root.run("cp deploy/mosquitto/bitfleet.conf /etc/mosquitto/conf.d/; ! systemctl restart mosquitto")
    failed = root.run(CONFIGURE, check=False)
    assert (failed.returncode, "remove /etc/mosquitto/conf.d/bitfleet.conf" in failed.stdout) == (2, True)


def test_an_upgrade_replaces_the_acl_only_if_it_was_never_edited(root):
    acl, edited = "/etc/mosquitto/bitfleet.acl", f"{ACL_OF_0_1_0}user owner\n"
    root.write(acl, edited)
    root.run(f"{CONFIGURE} --secure-broker")
    assert "has been edited" in root.run(CONFIGURE).stdout
    assert root.read(acl) == edited
    root.write(acl, ACL_OF_0_1_0)
    root.run("mosquitto_passwd -b /etc/mosquitto/bitfleet.passwd operator a-device-of-that-name")
    assert "existing login 'operator'" in root.run(CONFIGURE).stdout
    assert root.read(acl) == ACL_OF_0_1_0
    root.run("mosquitto_passwd -D /etc/mosquitto/bitfleet.passwd operator")
    root.run(f"echo other >/run/console-password; {CONFIGURE}")
    assert root.read(acl) == root.read("deploy/mosquitto/bitfleet.acl")
    wait_until(lambda: "Reloading" in root.read("/var/log/mosquitto/mosquitto.log"), "a reload", seconds=10)
    root.run("mosquitto_pub -h 127.0.0.1 -t bitfleet/d/status -m online -r -q 1 -u gateway -P secret")
    wait_until(lambda: accepts(root, "-u console -P other"), "the console's login", seconds=10)
    root.run("mosquitto_pub -h 127.0.0.1 -t bitfleet/d/status -m forged -r -q 1 -u console -P other")
    assert (
        root.run("mosquitto_sub -h 127.0.0.1 -t 'bitfleet/+/status' -C 1 -W 9 -u console -P other").stdout == "online\n"
    )
    order = "-h 127.0.0.1 -t bitfleet/_gateway/orders/0123abcd"
    root.run(f"mosquitto_pub {order} -m given -r -q 1 -u console -P other")
    assert root.run(f"mosquitto_sub {order} -C 1 -W 9 -u gateway -P secret").stdout == "given\n"


def test_the_containers_broker_asks_for_a_login_on_the_gateways_port(root):
    root.run("""
        cp deploy/container/mosquitto.conf /etc/mosquitto/
        cp deploy/mosquitto/bitfleet.conf /etc/mosquitto/conf.d/
        cp deploy/mosquitto/bitfleet.acl /etc/mosquitto/
        mosquitto_passwd -c -b /etc/mosquitto/bitfleet.passwd gateway secret
        chown mosquitto /etc/mosquitto/bitfleet.passwd
        systemctl start mosquitto
    """)
    assert not accepts(root, "-p 1884")
    assert accepts(root, "-p 1884 -u gateway -P secret")
