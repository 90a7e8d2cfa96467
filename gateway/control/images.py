"""The device images of the models that are served: which one a device runs, and what a board must be sent for one."""

from functools import cached_property
from typing import NamedTuple

from bitfleet._edge.board.fit import RefusedError
from bitfleet._edge.board.transfer import Transfer, build_transfer, image_crcs
from bitfleet._edge.link.description import Description
from bitfleet._edge.link.downlinks import DeviceSettings
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.served_model import ServedModel

_MAX_TRANSFERS = 256


class Image(NamedTuple):
    served: ServedModel
    has_classifier: bool


class Images:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._transfers: dict[tuple[object, ...], Transfer | str] = {}

    @cached_property
    def _by_crc(self) -> dict[int, list[Image]]:
        """Several versions, even of several models, may have one image. Each model's newest comes first."""
        images: dict[int, list[Image]] = {}
        for versions in self.catalog.versions.values():
            for served in versions:
                for crc, has_classifier in image_crcs(served.model).items():
                    images.setdefault(crc, []).append(Image(served, has_classifier))
        return images

    def find(self, crc: int, model: str | None = None) -> Image | None:
        """The newest version that has this image, of any model or of the named one."""
        return next((image for image in self._by_crc.get(crc, ()) if model in (None, image.served.name)), None)

    def is_of(self, crc: int, served: ServedModel) -> bool:
        return any(image.served is served for image in self._by_crc.get(crc, ()))

    def version(self, model: str, version: str | None) -> ServedModel | None:
        return next((served for served in self.catalog.versions.get(model, ()) if served.version == version), None)

    def transfer(
        self, served: ServedModel, board: Description, settings: DeviceSettings, signature: str, *, classifier: bool
    ) -> Transfer | str:
        """What to send to a board, or why it cannot take the model."""
        key = served, board, settings, signature, classifier
        if key not in self._transfers:
            if len(self._transfers) >= _MAX_TRANSFERS:
                self._transfers.clear()
            try:
                built: Transfer | str = build_transfer(
                    served.model, board, settings, bytes.fromhex(signature), classifier=classifier
                )
            except RefusedError as error:
                built = str(error)
            self._transfers[key] = built
        return self._transfers[key]
