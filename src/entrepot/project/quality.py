"""Settings for the quality targets that `entrepot profile` measures a source against."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from entrepot.project.settings import SettingError, Settings, Share, require_choice


def _check_threshold(share: float) -> float:
    if share > 1:
        raise ValueError("It cannot be above 100%. Lower it.")
    return share


Threshold = Annotated[Share, AfterValidator(_check_threshold)]


class Quality(Settings):
    validity: Threshold | None = None
    """The minimum share of a delivery's rows that should have no error."""
    uniqueness: Threshold | None = None
    """The minimum share of a delivery's rows that should neither repeat nor contradict another."""
    consistency: Threshold | None = None
    """The minimum share of references that should lead to a known row."""
    accuracy: Threshold | None = None
    """The minimum share of the reference sample's values that should be matched."""
    reference: str | None = None
    """A file of rows that are known to be right: the key, and any of the other columns."""
    missing_because: dict[str, str] = {}
    """For each column, the known reason why values are missing."""


class SourceQuality(Settings):
    quality: Quality = Field(default_factory=Quality.model_construct, exclude=True)  # no load depends on it
    """The targets that `entrepot profile` measures the source against. None of them stops a batch."""

    @model_validator(mode="after")
    def _check_quality_settings(self) -> Self:
        for column in self.quality.missing_because:
            declared = getattr(self, "stored_columns", ())
            require_choice(column, declared, "a declared column", "quality", "missing_because", column)
        if self.quality.accuracy is not None and not self.quality.reference:
            raise SettingError(
                "quality", "accuracy", problem='Give a sample to measure it on: reference = "...".'
            )
        return self
