"""The gateway as a program sees it: running and stopping, signals, and the port for metrics."""

import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.service.signals import handling
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.event_loop import EventLoop
from bitfleet._gateway.outputs.metrics import Gauges, MetricsServer


class Gateway:
    """The gateway service. The constructor loads the models and compiles their kernels; `run` serves until `stop`."""

    def __init__(self, config: Config) -> None:
        self.config, self.event_log = config, EventLog()
        self._loop = EventLoop(config, self.event_log)
        self.online = self._loop.online

    def stop(self) -> None:
        """Make `run` finish the frames that it has accepted, and return. Any thread may call this."""
        self._loop.stop()

    def reload(self) -> None:
        """Reload every model, and retry the results that the broker refused. Any thread may call this."""
        self._loop.reload()

    def run(self) -> None:
        """Serve until `stop`. On the main thread, SIGTERM and SIGINT stop the gateway, and SIGHUP reloads it."""
        handlers = {signal.SIGTERM: self.stop, signal.SIGINT: self.stop, signal.SIGHUP: self.reload}
        with closing(self._loop), handling(handlers), self._metrics_server():
            self._loop.run()

    @contextmanager
    def running(self) -> Iterator["Gateway"]:
        """Serve on another thread for the duration of a `with` block. `online.wait()` waits for the broker."""
        with ThreadPoolExecutor(1) as pool:
            serving = pool.submit(self.run)
            try:
                yield self
            finally:
                self.stop()
                serving.result()

    def gauges(self) -> Gauges:
        """The current values for `/metrics` and `/health`. Any thread may call this."""
        return self._loop.gauges()

    @contextmanager
    def _metrics_server(self) -> Iterator[None]:
        with ExitStack() as stack:
            if address := self.config.metrics_address():
                try:
                    stack.enter_context(closing(MetricsServer(address, self.event_log, self.gauges)))
                except OSError as error:
                    text = f"cannot serve metrics on {address[0]}:{address[1]}: {error.strerror}"
                    if self.config.metrics:  # a failure on the default address is only a warning
                        raise BitfleetError(text) from None
                    self.event_log.incident("no_metrics", f"{text}; choose another port with --metrics")
            yield
