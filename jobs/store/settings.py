"""The options that a library remembers."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from facereduce.jobs.store.decisions import Decisions
from facereduce.models.core.thresholds import StrangerBell, StrangerTable, Thresholds


@dataclass(frozen=True)
class Settings:
    models: dict[str, Any] = field(default_factory=dict)  # as `Models.describe` gives them
    # Their thresholds, so that a decision needs no model's file.
    measured: dict[str, Any] | None = field(default=None, compare=False)
    min_face: str = "20"
    turned: bool = False
    false_name_rate: float = 0.001

    @classmethod
    def of(cls, decisions: Decisions) -> "Settings":
        return cls(**decisions.setting("options", {}))

    def save(self, decisions: Decisions) -> None:
        decisions.set("options", asdict(self))

    @property
    def model(self) -> str:
        """What made the embeddings."""
        return self.models["model"]["sha256"] if self.models else ""

    @property
    def scanning(self) -> list[Any]:
        """What the catalogue's faces depend on."""
        return [self.model, self.models and self.models["detector"]["name"], self.min_face, self.turned]

    @property
    def thresholds(self) -> Thresholds | None:
        if not self.measured:
            return None
        strangers = self.measured["strangers"]
        rows = {int(size): row for size, row in strangers.get("rows", {}).items()}
        return replace(
            Thresholds(**self.measured), strangers=StrangerTable(rows) if rows else StrangerBell(**strangers)
        )
