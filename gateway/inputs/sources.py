"""All the sources of a gateway's frames."""

from collections.abc import Callable

from bitfleet._edge.link.broker import Login
from bitfleet._edge.service.connection import Endpoint
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.inputs.device_frames import FrameSubscription
from bitfleet._gateway.inputs.lorawan_subscription import LoRaWANSubscription
from bitfleet._gateway.inputs.serial_port import SerialPort
from bitfleet._gateway.inputs.subscription import Subscription


class Sources:
    """Local subscriptions are on the results broker, and remote ones on a network server's own broker."""

    def __init__(
        self,
        config: Config,
        results: Endpoint,
        event_log: EventLog,
        wake: Callable[[], None],
        on_battery: Callable[[str, float | None], None],
    ) -> None:
        def beside_results(suffix: str) -> Endpoint:
            return Endpoint(results.broker, results.protocol, results.client_id + suffix)

        self.frames = FrameSubscription(beside_results("-frames"), config, event_log, wake)
        self.local: list[Subscription] = [self.frames]
        self.lorawan: list[LoRaWANSubscription] = []
        remote: list[Subscription] = []
        for number, settings in enumerate(config.lorawan, 1):
            endpoint = beside_results(f"-lorawan{number}")
            if settings.broker:  # another broker must never be sent the login for the results broker
                endpoint = Endpoint(settings.broker.resolve(Login()), settings.protocol, endpoint.client_id)
            self.lorawan.append(LoRaWANSubscription(endpoint, number, settings, event_log, wake, on_battery))
            (remote if settings.broker else self.local).append(self.lorawan[-1])
        self.subscriptions = self.local + remote
        self.ports = [SerialPort(settings, event_log) for settings in config.serial]
        self.all: list[Subscription | SerialPort] = [*self.subscriptions, *self.ports]

    @property
    def is_congested(self) -> bool:
        return any(subscription.is_congested for subscription in self.subscriptions)
