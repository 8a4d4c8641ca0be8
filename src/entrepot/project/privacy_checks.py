"""Checks that the privacy settings agree, and that all personal data can be erased."""

from typing import Self

from pydantic import model_validator

from entrepot.project.owner_graph import OwnerGraph
from entrepot.project.settings import SettingError, require_choice
from entrepot.project.sources import Source

_VALUE_CHECKS = ("allowed", "pattern", "min_length", "max_length")


class PrivacyChecks(OwnerGraph):
    """The part of `Project` that validates the privacy settings of all sources together."""

    @model_validator(mode="after")
    def _check_personal_data(self) -> Self:
        for source in self.sources.values():
            self._check_owners(source)
        for name, source in self.sources.items():
            reach = self.erasure_scopes.get(name)
            is_about_person = bool(reach and (reach.person or source.hub in self.owner_model.owned_hubs))
            tied = {column for tie in reach.person_keys for column in tie.erased_columns} if reach else set()
            for column, declared in source.columns.items():
                place = ("sources", name, "columns", column)
                if declared.personal and not (is_about_person or column in tied or declared.row_id):
                    raise SettingError(
                        *place,
                        problem="It is personal, but no reference leads from its row to a person, so it "
                        "could never be erased. Set subject = true on the source if its keys are people, or "
                        "on the column that identifies one; or add references to the column that names one."
                        + self._suggest_links(source),
                    )
                needs_stand_in = (
                    reach
                    and not reach.person
                    and column in (tied & reach.join_columns) | {*reach.personal_key_columns}
                )
                if needs_stand_in and declared.kind not in ("text", "integer"):
                    raise SettingError(
                        *place,
                        problem="Erasure gives a personal part of a key a stand-in, which only a text or an "
                        "integer can have. Declare it as text.",
                    )
                from_file_name = column == "part" and source.has_parts
                if from_file_name and (
                    declared.personal
                    or column in tied
                    or (source.subject and len(source.key) == 1 and column in source.key)
                ):
                    raise SettingError(
                        *place,
                        problem="A file's {part} cannot be erased. Take the person's key from a column.",
                    )
                self._check_column(source, column, place)
            if source.retention.inactive and not any(
                k.source.hub == source.hub for k in self.subject_types.values()
            ):
                place = ("sources", name, "retention", "inactive")
                raise SettingError(*place, problem="It applies to people. Move it to their source.")
            if source.legal_hold:
                if not (is_about_person or (reach and reach.person_keys)):
                    problem = "Its rows lead to no person. Move it to a source whose rows do."
                    raise SettingError("sources", name, "legal_hold", problem=problem)
                if start := source.legal_hold.start:
                    time_columns = [
                        n for n, c in source.stored_columns.items() if c.kind in ("date", "timestamp")
                    ]
                    require_choice(
                        start,
                        time_columns,
                        "a date or timestamp column",
                        "sources",
                        name,
                        "legal_hold",
                        "from",
                    )
            self._check_pseudonyms(source)
            self._check_row_id_owner(source)
        for old, new in self.privacy.renamed.items():
            known = [name for kind in self.subject_types.values() for name in kind.names]
            require_choice(new, [*known, ""], "a source of people", "privacy", "renamed", old)
        return self

    def _check_owners(self, source: Source) -> None:
        """Require that each `belongs_to` names paths that lead to people."""
        settings: dict[tuple[str, ...], tuple[str, ...]] = {(): source.belongs_to}
        for name, column in source.columns.items():
            settings["columns", name] = column.belongs_to
        for place, named in settings.items():
            if not named:
                continue
            where = ("sources", source.name, *place, "belongs_to")
            if source.hub in self.subject_types:
                raise SettingError(
                    *where, problem="Each row is a person, and all of it is theirs. Remove it."
                )
            scope = self.erasure_scopes.get(source.name)
            if place and scope and place[1] not in scope.personal_values:
                problem = "A key, or a reference to one, has no owner of its own. Set it on the source."
                raise SettingError(*where, problem=problem)
            choices = [path.name for path in self.owner_model.list_paths(source)] + self._list_links(source)
            for name in named:
                require_choice(name, choices, "a reference or a link table that leads to people", *where)

    def _list_links(self, source: Source) -> list[str]:
        """Return the names of the sources that refer to this one, and whose rows have owners."""
        model = self.owner_model
        return [
            link.name
            for link in model.list_links(source)
            if any(p.columns != link.columns for p in model.find_row_owners(self.sources[link.target]).paths)
        ]

    def _suggest_links(self, source: Source) -> str:
        lines = " or ".join(f'belongs_to = "{name}"' for name in self._list_links(source))
        return lines and f" If a link table names its owners, write under [sources.{source.name}]: {lines}."

    @staticmethod
    def _check_column(source: Source, name: str, place: tuple[str, ...]) -> None:
        column = source.columns[name]
        if column.special and not source.exception:
            raise SettingError(
                *place,
                "special",
                problem="A special category may only be processed under an exception of Article 9(2). State "
                f'it under [sources.{source.name}], such as exception = "explicit consent".',
            )
        if name in source.drop:
            raise SettingError(
                "sources", source.name, "drop", problem=f"{name} is declared. Drop it or declare it."
            )
        if column.personal and name not in source.stored_columns:
            raise SettingError(
                *place, problem="A column that steers the load cannot be erased. Remove personal."
            )
        if column.subject and (column.references or (source.subject and name in source.key)):
            raise SettingError(
                *place, "subject", problem="It already holds the key of a source. Remove subject."
            )
        if column.pseudonymise and (column.kind != "text" or column.model_fields_set & {*_VALUE_CHECKS}):
            raise SettingError(
                *place,
                "pseudonymise",
                problem=f"Only the hash is stored, so the column must be text, with none of "
                f"{', '.join(_VALUE_CHECKS)}.",
            )

    def _check_row_id_owner(self, source: Source) -> None:
        """Require that rows with equal personal values in their `row_id` are about the same people.

        Erasing one of them would otherwise renumber the others.
        """
        scope = self.erasure_scopes.get(source.name)
        if not scope or source.row_id_column not in scope.personal_key_columns:
            return
        links = [*(tie.columns for tie in scope.person_keys), *(parent.columns for parent in scope.parents)]
        if lacking := {column for link in links for column in link} - set(source.row_id_inputs):
            listed = ", ".join(f'"{column}"' for column in [*source.row_id_inputs, *sorted(lacking)])
            raise SettingError(
                *("sources", source.name, "columns", str(source.row_id_column), "row_id"),
                problem="It is made from personal values, so it needs the columns that say whose they are. "
                f"Set row_id = [{listed}].",
            )

    def _check_pseudonyms(self, source: Source) -> None:
        """Require that columns which are joined are either both pseudonymised or both not."""
        links = [(link.columns, link.target) for link in self.shapes[source.name].references.values()]
        for columns, target in [*links, (source.key_columns, source.hub)]:
            shape = self.shapes[target]
            for own, theirs in zip(columns, shape.key, strict=True):
                if source.columns[own].pseudonymise != shape.columns[theirs].pseudonymise:
                    raise SettingError(
                        *("sources", source.name, "columns", own),
                        problem=f"It would never meet {target}.{theirs}. "
                        "Set pseudonymise on both, or on neither.",
                    )
