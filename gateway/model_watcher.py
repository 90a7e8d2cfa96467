"""Watches the model files, and loads changed ones on another thread so that frames are served meanwhile."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from bitfleet._edge.errors import BitfleetError
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.model_files import ModelFiles
from bitfleet._gateway.routing.catalog import Catalog


def load_initial_files(config: Config, *, strict: bool) -> ModelFiles:
    """Load every model. A bad file is an error if it is named directly; inside a folder, only with `strict`."""
    if not config.models:
        raise BitfleetError("no model is given; name a .bfm file or a folder with --model, or `models` in the config")
    files = ModelFiles(config)
    for path, error in files.errors.items():
        if strict or path in config.models:
            raise BitfleetError(error)
    return files


def unused_settings(config: Config, catalog: Catalog) -> list[str]:
    """A warning for each setting that names no model or class. It may be misspelt, or be meant for a future model."""
    models = [served.model for served in catalog.served]
    labels = {str(label) for model in models for label in (*model.classes, model.unfamiliar_label)}
    return [
        *(f"model.{name} is set, but no model has that name" for name in config.model if name not in catalog.versions),
        *(
            f"smoothing.labels.{label} is set, but no model has that class"
            for label in config.smoothing.labels
            if label not in labels
        ),
    ]


class ModelWatcher:
    def __init__(self, config: Config, event_log: EventLog, wake: Callable[[], None]) -> None:
        self._config, self._event_log, self._wake = config, event_log, wake
        self.reload_requested = False
        self._loader = ThreadPoolExecutor(1)
        self._loading: Future[ModelFiles] | None = None
        self._files = load_initial_files(config, strict=False)
        self._report(None)

    @property
    def catalog(self) -> Catalog:
        return self._files.catalog

    def tick(self) -> None:
        """Start loading if a file has changed or a reload was requested."""
        if not self._loading and (self.reload_requested or self._files.have_changed()):
            force, self.reload_requested = self.reload_requested, False
            self._loading = self._loader.submit(ModelFiles, self._config, self._files, force=force)
            self._loading.add_done_callback(lambda _: self._wake())

    def finish_loading(self) -> bool:
        """Switch to the new catalog if one has been loaded, and return whether one was."""
        if not (self._loading and self._loading.done()):
            return False
        previous, self._files, self._loading = self._files, self._loading.result(), None
        self._report(previous)
        return True

    def close(self) -> None:
        self._loader.shutdown()

    def _report(self, previous: ModelFiles | None) -> None:
        """Log what has changed, and bring the health check up to date."""
        files, catalog, event_log = self._files, self.catalog, self._event_log
        was_served = previous.catalog.served if previous else []
        for served in catalog.served:
            if served not in was_served:
                event_log.info(f"serving {catalog.describe(served)}")
        for served in was_served:
            if not any((served.name, served.version) == (new.name, new.version) for new in catalog.served):
                event_log.info(f"no longer serving version {served.version} of {served.name!r}")
        for path in previous.errors.keys() - files.errors.keys() if previous else ():
            event_log.clear_problem(str(path))
        for path, error in files.errors.items():
            fallback = "; the earlier model is still being served" if catalog.versions.get(path.stem) else ""
            event_log.problem(str(path), "bad_model", error + fallback)
        for warning in files.warnings:
            event_log.incident("bad_model", warning)
        for warning in unused_settings(self._config, catalog):
            event_log.incident("unused_setting", warning)
        if catalog.served:
            event_log.clear_problem("models")
        else:
            event_log.problem("models", "no_model", "there is no model to serve; frames wait in the spool")
