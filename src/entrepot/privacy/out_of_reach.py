"""Describes, for a receipt, the delivered files and the other places that an erasure cannot change."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from entrepot.extract.files import inbox_path
from entrepot.extract.files.folders import Disk
from entrepot.extract.files.listing import parse_patterns, walk
from entrepot.extract.files.patterns import normalise_file_name
from entrepot.ledger import Batch, state
from entrepot.outputs.output import Output
from entrepot.privacy.file_names import is_alias, make_aliases
from entrepot.privacy.sweep import Sweep
from entrepot.privacy.written_files import describe_file
from entrepot.project import Source
from entrepot.project.people import SubjectType


class DeliveredFiles:
    """Finds the files that batches came from, and names each without giving away an erased person's name."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._workspace = sweep, sweep.session.workspace
        self._by_alias: dict[str, dict[str, tuple[Path, Path]]] = {}
        self._named_folders: dict[Path, str] = {}

    def list_holding(self) -> list[str]:
        """Return the files that hold the people, in their rows or in their name, and are still there."""
        sweep = self._sweep
        files = [edits.file for edits in sweep.plan.file_edits if edits]
        files += [file for file in sweep.files if file.raw.path in sweep.shared_lines]
        found = {(f.raw.path.parent.name, f.delivery): f.batch for f in files}
        found |= {
            (b.source, b.delivery): b
            for b in sweep.batches
            if (b.source, b.delivery) in sweep.renames.deliveries
        }
        return self._describe_all((*name, batch) for name, batch in found.items())

    def list_unsearchable(self) -> list[str]:
        """Return the local files that are still there, and that might hold them, but have no raw copy."""
        project = self._workspace.project
        return self._describe_all(
            (batch.source, batch.delivery, batch)
            for batch in self._sweep.batches
            if batch.digest and not batch.raw and batch.source in project.erasure_scopes
            if "://" not in (project.sources[batch.source].files or "://")
        )

    def _describe_all(self, deliveries: Iterable[tuple[str, str, Batch | None]]) -> list[str]:
        sources, confidential, listed = (
            self._workspace.project.sources,
            self._sweep.confidential,
            [*deliveries],
        )
        hidden = confidential.find_in(name for _, name, _ in listed) if confidential else {}
        found = (
            self._describe(sources[source], name, batch, name in hidden)
            for source, name, batch in listed
            if source in sources and sources[source].files
        )
        return list(dict.fromkeys(filter(None, found)))

    def _describe(self, source: Source, name: str, batch: Batch | None, is_hidden: bool) -> str | None:
        """Return a delivered file's path, or how else to find it. Return None if it is gone."""
        alias = name if is_alias(name) else self._sweep.renames.deliveries.get((source.name, name))
        if (
            is_hidden and not alias
        ):  # it keeps its name, which may be someone else's too, but not in a receipt
            alias = make_aliases(self._sweep.plan.search, [name])[name]
        which = f"the file of batch {batch.batch}" if batch else "a file"
        if "://" in (source.files or ""):
            dated = (
                f"{which}, dated {batch.delivered_at.astimezone(self._workspace.project.zone):%Y-%m-%d %H:%M}"
                if batch
                else which
            )
            return f"{dated if alias else name} (on the server of {source.name}, if it is still there)"
        if alias:
            if not (found := self._list_by_alias(source).get(alias)):
                return None
            folder, file = found
            facts = describe_file(self._workspace, file)
            return f"{which}, named after a person: under {self._format_folder(folder)}/, {facts}"
        if path := inbox_path(self._workspace, source, name):
            return (
                f"{self._format_folder(path.parent)}/{path.name}".removeprefix("./")
                if path.exists()
                else None
            )
        return name

    def _format_folder(self, folder: Path) -> str:
        """Return a folder's path, relative if it is in the project's, and without the people's names."""
        if folder not in self._named_folders:
            base = self._workspace.folder
            path = folder.relative_to(base) if folder.is_relative_to(base) else folder
            (self._named_folders[folder],) = hide_names(self._sweep, [path.as_posix()])
        return self._named_folders[folder]

    def _list_by_alias(self, source: Source) -> dict[str, tuple[Path, Path]]:
        """Return the base folder and the path of each file that a source could read, by its alias."""
        if source.name not in self._by_alias:
            files: dict[str, tuple[Path, Path]] = {}
            for pattern, prefix in parse_patterns(self._workspace, source):
                with suppress(OSError):
                    files |= {
                        prefix + normalise_file_name(name): (Path(pattern.base), Path(pattern.base, name))
                        for name, _ in (() if pattern.server else walk(Disk(), pattern))
                    }
            aliases = make_aliases(self._sweep.plan.search, files)
            self._by_alias[source.name] = {aliases[name]: paths for name, paths in files.items()}
        return self._by_alias[source.name]


def describe_other_places(
    sweep: Sweep, outputs: Sequence[Output], kind: SubjectType, unsearchable: Sequence[str]
) -> list[str]:
    """Return sentences on what is out of reach, other than the files that are known to hold the people."""
    ledger, project = sweep.session.ledger, sweep.session.project
    systems = {source.name for source in project.shapes[kind.source.hub].sources}
    systems |= {edits.file.source.name for edits in sweep.plan.file_edits if edits and edits.file.source}
    sentences = [
        f"The systems that {', '.join(sorted(systems))} come from. Erase them there; until then, deliveries "
        "that carry them are cleaned as they arrive.",
        "Backups made before now, wherever they were moved. Each is cleaned when it is restored, as long as "
        "the journal is kept.",
        "What people have queried, downloaded or copied elsewhere, and free blocks of the disk itself.",
    ]
    sentences += dict.fromkeys(words for output in outputs for words in output.describe_out_of_reach(ledger))
    if unsearchable:
        sentences.append(f"Files of which no raw copy is left to look in: {', '.join(unsearchable)}.")
    if released := sorted(path for paths in ledger.all(state.RELEASES).values() for path in paths):
        listed = ", ".join(hide_names(sweep, released))
        sentences.append(f"Anonymised releases, which are not written again: {listed}.")
    return sentences


def hide_names(sweep: Sweep, paths: Sequence[str]) -> list[str]:
    """Return the paths, with * for each folder or file whose name holds one of the people's values."""
    steps = (step for path in paths for step in path.split("/"))
    hidden = sweep.confidential.find_in(steps) if sweep.confidential else {}
    return ["/".join("*" if step in hidden else step for step in path.split("/")) for path in paths]
