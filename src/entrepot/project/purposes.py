"""The purposes that sources declare and outputs serve. A person can object to each (GDPR Article 21)."""

from functools import cached_property
from typing import Self

from pydantic import model_validator

from entrepot.errors import ProjectError
from entrepot.project.documents import Documents
from entrepot.project.privacy import ProjectPrivacy
from entrepot.project.releases import Releases
from entrepot.project.settings import SettingError, require_choice, suggest_choice
from entrepot.project.star import Star


class Purposes(Star, Documents, Releases, ProjectPrivacy):
    """The part of `Project` that knows which outputs serve which purpose."""

    @cached_property
    def purposes(self) -> dict[str, list[str]]:
        """Each purpose that a source declares, with the outputs that serve it, such as "marts.mailing"."""
        served = self._list_served_purposes()
        return {
            purpose: [".".join(place) for place, theirs in served.items() if purpose in theirs]
            for source in self.sources.values()
            for purpose in source.purpose
        }

    def resolve_purpose(self, name: str) -> tuple[str, ...]:
        """Return what a purpose that people have objected to is called today. It may have been split."""
        if name in self.purposes:
            return (name,)
        if name not in self.privacy.renamed_purposes:
            raise ProjectError(
                f'People have objected to the purpose "{name}", which no source declares any more. So that '
                f'they stay left out, write under [privacy]: renamed_purposes = {{ "{name}" = "its new '
                'name" }, or [] if nothing serves it any longer.'
            )
        return self.privacy.renamed_purposes[name]

    def _list_served_purposes(self) -> dict[tuple[str, str], tuple[str, ...]]:
        return {
            (table, name): output.purpose
            for table in ("marts", "documents", "releases")
            for name, output in getattr(self, table).items()
        }

    @model_validator(mode="after")
    def _check_purposes(self) -> Self:
        # With one list of purposes, a misspelt one cannot bring those who object back into an output.
        for place, served in self._list_served_purposes().items():
            for purpose in served:
                if purpose not in self.purposes:
                    raise SettingError(
                        *place,
                        "purpose",
                        problem=f'No source declares the purpose "{purpose}". '
                        f"{suggest_choice(purpose, self.purposes)} If it is new, add it to `purpose` of the "
                        "source whose data serves it.",
                    )
        for old, successors in self.privacy.renamed_purposes.items():
            here = ("privacy", "renamed_purposes", old)
            if old in self.purposes:
                raise SettingError(*here, problem="A source still declares it. Remove it there, or here.")
            for new in successors:
                require_choice(new, self.purposes, "a purpose that a source declares", *here)
        return self
