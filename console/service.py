"""Runs the console's threads, and stops them in order."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from bitfleet._console.config import Config
from bitfleet._console.site import Site, open_site
from bitfleet._console.store.database import Database
from bitfleet._console.subscriber import Subscriber
from bitfleet._console.upkeep import Upkeep
from bitfleet._console.web.addresses import base_url, is_loopback
from bitfleet._console.web.logins import Logins, Role
from bitfleet._console.web.server import WebServer
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.service import systemd
from bitfleet._edge.service.signals import handling

_TICK_S = 1.0
_STALLED_S = 60  # systemd's watchdog is fed only while the subscriber has ticked within this time


class Console:
    """The console service. `run` serves until `stop`, and `running` does so for the duration of a `with` block."""

    site: Site  # while it runs

    def __init__(self, config: Config, broker: Broker | None = None) -> None:
        """`broker` takes the place of the one in the settings, and of any login in the environment."""
        self._broker = broker
        self.config, self.url = config, base_url(config, config.address()[1])
        self.first_link: str | None = None
        """The link that signs in the first administrator, if this start had to make one."""
        self.online = threading.Event()
        """Set while the console is subscribed at its broker."""
        self._stopping = threading.Event()

    def link(self, role: Role = "admin") -> str:
        """Make a login, and return the link that signs in with it. The console may be running elsewhere."""
        with closing(Database(self.config.store)) as database:
            return f"{self.url}/login?token={Logins(database).add(role.capitalize(), role)}"

    def stop(self) -> None:
        """Make `run` store what it has received, and return. Any thread may call this."""
        self._stopping.set()

    def run(self, say: Callable[[str], object] = print) -> None:
        """Serve until `stop`. On the main thread, SIGTERM and SIGINT stop the console."""
        with handling({signal.SIGTERM: self.stop, signal.SIGINT: self.stop}), self.running():
            if self.first_link:
                say(f"Open this link to sign in, and keep it as you would a password: {self.first_link}")
            else:
                say(f"The console is at {self.url}. For a new link to sign in, run this command with --link admin")
            while not self._stopping.is_set():  # a signal's handler could deadlock with `wait` on this thread
                time.sleep(0.1)

    @contextmanager
    def running(self) -> Iterator["Console"]:
        config, stopping = self.config, self._stopping
        broker = self._broker or config.broker.resolve(Login.from_environment())
        stopping.clear()
        with open_site(config, time.time()) as site, closing(_listen(config)) as listener:
            self.site = site
            self.url, logins = base_url(config, listener.getsockname()[1]), Logins(site.database)
            server, subscriber, upkeep = WebServer(site, logins), Subscriber(site, broker, self.online), Upkeep(site)
            self.first_link = None if logins.all() else self.link()

            def report_to_systemd() -> None:
                while not stopping.wait(_TICK_S):
                    if time.monotonic() - subscriber.ticked_at < _STALLED_S:
                        systemd.report(filter(None, site.problems.values()), online=self.online.is_set(), ready=True)

            jobs = [partial(subscriber.run, stopping), partial(upkeep.run, stopping), partial(server.run, listener)]
            jobs += [partial(site.delivery.run, target, stopping) for target in site.delivery.targets]
            with ThreadPoolExecutor(len(jobs) + 1) as pool:
                futures: list[Future[None]] = [*map(pool.submit, jobs), pool.submit(report_to_systemd)]
                for future in futures:
                    future.add_done_callback(lambda _: self.stop())  # none ends early unless it has failed
                try:
                    yield self
                finally:
                    self.stop()
                    server.stop()
                    site.models.close()
            for future in futures:
                future.result()
            site.save_statuses()
            site.writes.commit()
            upkeep.merge(time.time())


def _listen(config: Config) -> socket.socket:
    host, port = config.address()
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BitfleetError(f"cannot listen on {config.listen}: {error.strerror}; name another with --listen") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not (is_loopback(listener.getsockname()[0]) or config.cert_file or str(config.url).startswith("https:")):
        logging.getLogger("bitfleet.console").warning(
            "logins cross the network unencrypted; set cert_file and key_file"
        )
    return listener
