"""The options of an update that a library remembers."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import check_rate
from facereduce.jobs.faces.model_job import model_errors_are_fatal
from facereduce.jobs.store.settings import Settings
from facereduce.models.core.min_face import MinFace
from facereduce.models.pipeline.catalogue import ModelChoice, Models, Path, how_to_name


@dataclass
class Choices:
    """None leaves one as it is."""

    detector: str | None = None
    embedder: Path | None = None
    weights: Path | None = None
    min_face: str | float | None = None
    turned: bool | None = None
    false_name_rate: float | None = None

    def applied_to(self, settings: Settings, scanned: dict[str, Any] | None) -> Settings:
        """All are checked, so that a mistaken one costs nothing. `scanned` is what any `--scan` recorded."""
        given: dict[str, Any] = {"turned": self.turned, "false_name_rate": self.false_name_rate}
        scan_options = _options_of(scanned) if scanned else {}
        with model_errors_are_fatal():
            given["min_face"] = None if self.min_face is None else _as_text(MinFace.parse(self.min_face))
        given = {name: value for name, value in given.items() if value is not None}
        settings = replace(settings, **({} if settings.models else scan_options) | given)
        for name in (name for name, value in scan_options.items() if value != getattr(settings, name)):
            option = f"--{name.replace('_', '-')}"
            raise FacereduceError(
                f"the results were made with {option} {scan_options[name]}, and the library has "
                f"{getattr(settings, name)}. Give one of the two the other's {option}."
            )
        check_rate(settings.false_name_rate)
        with model_errors_are_fatal():
            if self.detector or self.embedder or self.weights or not settings.models:
                (models := self.models(settings.models or scanned)).fetch()
                measured = asdict(models.thresholds) if models.thresholds else None
                settings = replace(settings, models=models.describe(), measured=measured)
        if scanned and scanned["model"]["sha256"] != settings.model:
            raise FacereduceError(f"the results are of another model than the library. {how_to_name(scanned['model'])}")
        return settings

    def models(self, earlier: dict[str, Any] | None) -> Models:
        with model_errors_are_fatal():
            choice = ModelChoice(self.detector, self.embedder, self.weights)
            models = choice.models(embeds=True, earlier=earlier)
            is_another = earlier and models.embedder and models.embedder.name != earlier["model"]["name"]
            return choice.models(embeds=True) if is_another else models  # which has its own default detector


def _options_of(scanned: dict[str, Any]) -> dict[str, Any]:
    """`match` does not record the least face."""
    least = {"min_face": _as_text(MinFace(**scanned["min_face"]))} if "min_face" in scanned else {}
    return least | {"turned": scanned["turned"]}


def _as_text(min_face: MinFace) -> str:
    return f"{100 * min_face.share:g}%" if min_face.share else f"{min_face.least:g}"
