"""Runs the steps that turn sample files into a proposed project."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from duckdb import DuckDBPyConnection
from pydantic import ValidationError

from entrepot.discover.api_address import is_url
from entrepot.discover.column_types import propose_types
from entrepot.discover.databases.addresses import is_database
from entrepot.discover.debezium_files import draft_event_sources, has_events
from entrepot.discover.drafts import Draft, Survey
from entrepot.discover.existing import draft_existing_sources, find_reading_source
from entrepot.discover.file_patterns import apply_file_name_hints, group_files
from entrepot.discover.fixed_columns import find_fixed_columns
from entrepot.discover.keys import propose_key
from entrepot.discover.nested_lists import propose_list_columns, propose_list_sources
from entrepot.discover.overlaps import complete_row_id
from entrepot.discover.personal_data import propose_privacy
from entrepot.discover.project_text import find_machine_zone, render_project, render_starter
from entrepot.discover.relationships import propose_references
from entrepot.discover.samples import Sample, build_sample_table, read_sample, settle_encoding
from entrepot.discover.star import StarDraft
from entrepot.discover.trees import propose_tree
from entrepot.discover.trial import try_on_samples
from entrepot.engines.embedded import open_embedded
from entrepot.errors import UnreadableDelivery, UsageError
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.files.inbox import DATA_EXTENSIONS
from entrepot.project import Project
from entrepot.project.file import read_project
from entrepot.project.file_settings import FileSettings
from entrepot.project.settings import SettingError

_SAMPLED_ROWS = 500_000  # over all files; approximate, since files are read in whole chunks
_SQLITE = (".sqlite", ".sqlite3", ".db")
Samples = dict[Path, Sample]


@dataclass(frozen=True)
class Proposal:
    """A proposed project file, with a summary and the `doubts` that the user should check."""

    text: str  # of the project file, or of what is added to it
    summary: tuple[str, ...] = ()  # a line for each source, and for the star
    doubts: tuple[str, ...] = ()


def propose(
    given: Sequence[str],
    folder: Path,
    encoding: str | None = None,
    existing: Path | None = None,
    token: str | None = None,
    tables: Sequence[str] = (),
    capture: bool = False,
) -> Proposal:
    """Propose a project in `folder` from sample files or an address. With none, return the starter project.

    With the path of an `existing` project file, propose only what to append to it.
    """
    if not (given or tables or capture):
        return Proposal(render_starter())
    project = read_project(existing) if existing else Project()
    zone = (project.timezone or "UTC") if existing else find_machine_zone()
    with TemporaryDirectory() as scratch, open_embedded(Project(), Path(scratch)) as local:
        survey = Survey(local, Path(scratch), folder, project, encoding, token, tables, capture, zone)
        sources, skipped = _draft_sources(survey, given), survey.notes
        drafts = draft_existing_sources(local, project) | {draft.name: draft for draft in sources}
        propose_references(local, drafts)
        propose_privacy(local, drafts)
        for draft in (draft for draft in sources if not draft.is_declared):
            complete_row_id(local, draft)
        star = StarDraft(local, drafts, project)
    before = existing.read_text(encoding="utf-8-sig") if existing else ""
    marts = {"facts": star.facts, "dimensions": star.dimensions}
    while True:
        text = render_project(sources, star.dimensions, star.facts, survey.databases, is_whole=not existing)
        if not (problem := _find_problem(before + text)):
            break
        kind, name = (*problem.place, "", "")[:2]
        if name not in marts.get(kind, {}):
            raise UsageError(f"The proposal would not be valid, so nothing was written. {problem}")
        del marts[kind][name]
        skipped.append(f"{kind}.{name} is left out, as the project would not be valid with it. {problem}")
    summary = [
        f"{d.name}: {_describe_reading(d)}, keyed by {', '.join(d.key)}, from {d.pattern}" for d in sources
    ]
    shown = [*(f"fact_{name}" for name in star.facts), *(f"dim_{name}" for name in star.dimensions)]
    summary += [f"The star: {', '.join(shown)}"] if shown else []
    warnings = [f"{draft.name}: {warning}" for draft in sources for warning in draft.warnings]
    return Proposal(text, tuple(summary), (*skipped, *warnings))


def _draft_sources(survey: Survey, given: Sequence[str]) -> list[Draft]:
    """Return the sources, each with its sample table, columns and key. `propose` adds people and the star."""
    if databases := [one for one in given if is_database(survey, one)]:
        from entrepot.discover.databases.sources import draft_tables

        if not given[1:]:
            return draft_tables(survey, databases[0])
        if not all("://" not in one and Path(one).is_file() for one in databases):
            raise UsageError("Give a database alone. Then add another, or files, with `entrepot init --add`.")
    if survey.tables or survey.capture:
        raise UsageError("--tables and --capture need the address of one database.")
    if any(map(is_url, given)):
        from entrepot.discover.api_sources import draft_apis

        return draft_apis(survey, given)
    return _draft_files(survey, list(map(Path, given)))


def _draft_files(survey: Survey, paths: Sequence[Path]) -> list[Draft]:
    try:
        FileSettings(encoding=survey.encoding)
    except ValueError:
        raise UsageError(
            f'"{survey.encoding}" is not an encoding. Give one such as utf-8 or cp1250.'
        ) from None
    files = list(dict.fromkeys(_list_files(paths)))
    readers = {f: name for f in files if (name := find_reading_source(survey.project, survey.folder, f))}
    if files and len(readers) == len(files):
        raise UsageError(f"The source {readers[files[0]]} already reads {files[0].name}. Give other samples.")
    logs, taken = [f for f in files if f not in readers and has_events(f)], survey.taken_names
    sources = draft_event_sources(survey, logs, taken)
    if (others := [f for f in files if f not in readers and f not in logs]) or not sources:
        sheets, skipped = _read_samples(others, survey.scratch, survey.encoding)
        survey.notes += skipped
        if not (sheets or sources):
            advice = "No sample could be read. Give files that have a header and rows."
            raise UsageError("\n".join([*survey.notes, advice]))
        sources += _propose_sources(survey.local, sheets, survey.folder, taken)
    return sources


def _propose_sources(
    local: DuckDBPyConnection, sheets: dict[str | None, Samples], folder: Path, taken: set[str]
) -> list[Draft]:
    """Return the sources, each with its columns and its key, and tried on its samples."""
    samples_of: dict[Draft, Samples] = {}
    for sheet, samples in sheets.items():
        headers = {f: tuple(sorted(map(normalise_header, s.raw.header.values()))) for f, s in samples.items()}
        for draft in group_files(headers, folder, sheet, taken):
            taken.add(draft.name)
            samples_of[draft] = samples
            settle_encoding(draft, samples)
            places = find_fixed_columns(draft, samples)
            build_sample_table(local, draft, samples, folder)
            for name, place in places.items():
                draft.columns[name].settings |= place
            semicolons = any(samples[file].raw.about["delimiter"] == ";" for file in draft.files)
            propose_types(local, draft, "continental" if semicolons else "unknown")
            propose_list_columns(draft)
    sources, names = [], list(taken)
    for draft, samples in samples_of.items():
        propose_key(local, draft, names)
        draft, samples = propose_tree(local, draft, samples, folder) or (draft, samples)
        apply_file_name_hints(draft)
        try_on_samples(local, draft, samples)
        sources.append(draft)
        for child, own in propose_list_sources(local, draft, samples, folder, taken):
            taken.add(child.name)
            try_on_samples(local, child, own)
            sources.append(child)
    return sources


def _describe_reading(draft: Draft) -> str:
    if not draft.is_declared:
        return draft.delivery
    return (
        "captured" if "capture" in draft.origin else "by cursor" if "cursor" in draft.origin else "full read"
    )


def _find_problem(text: str) -> SettingError | None:
    """Return why a project file with this text would be refused, if it would."""
    try:
        Project.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        return SettingError(problem=f"{error}.")
    except ValidationError as error:
        first = error.errors()[0]
        place = (*map(str, first["loc"]), *getattr(first.get("ctx", {}).get("error"), "place", ()))
        return SettingError(
            *place, problem=f"{'.'.join(place)}: {first['msg'].removeprefix('Value error, ')}"
        )
    return None


def _read_samples(
    files: Sequence[Path], scratch: Path, encoding: str | None
) -> tuple[dict[str | None, Samples], list[str]]:
    """Read the sample files. Return the samples by sheet, and a message for each file that was skipped.

    The sheet is None, except for a workbook that has several tables.
    """
    sheets: dict[str | None, Samples] = {}
    skipped, numbers = [], count()

    def read(file: Path, sheet: str | None) -> None:
        copy, label = (
            scratch / f"{next(numbers)}.parquet",
            file.name + (f' (sheet "{sheet}")' if sheet else ""),
        )
        given = {name: value for name, value in (("sheet", sheet), ("encoding", encoding)) if value}
        try:
            sample = read_sample(file, copy, _SAMPLED_ROWS // len(files) + 1, given)
        except UnreadableDelivery as error:
            sqlite_advice = f"For its tables: `entrepot init --add {shlex.quote(str(file))}`."
            reason = re.sub(r'(?:set |(?<=with ))encoding = "(.*?)"', _as_option, str(error))
            skipped.append(f"{label} is left out. {sqlite_advice if file.suffix in _SQLITE else reason}")
            return
        if sample.sheets[1:]:
            for name in sample.sheets:
                read(file, name)
        elif sample.layout.get("header_rows") == 0 or any(map(str.strip, sample.raw.header.values())):
            sheets.setdefault(sheet, {})[file] = sample
        else:
            skipped.append(f"{label} is left out. It shows no columns.")

    for file in files:
        read(file, None)
    return sheets, skipped


def _as_option(advice: re.Match[str]) -> str:
    """Turn advice about the setting `encoding` into advice that can be followed with no project file."""
    return f"{'give ' if advice[0].startswith('set') else ''}--encoding {advice[1].replace('...', 'NAME')}"


def _list_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the given files, and each given folder's data files or, if it has none, its subfolders'."""
    for path in paths:
        if path.is_dir():
            folder = path.resolve()
            if (
                not (found := _find_data_files(folder, "*") or _find_data_files(folder, "*/*"))
                and not paths[1:]
            ):
                raise UsageError(
                    f"{path} has no file with a name such as *.csv or *.xml. Name the files themselves."
                )
            yield from found
        elif path.is_file():
            yield path.parent.resolve() / path.name
        else:
            raise UsageError(f"There is no file {path}. Give sample files, or a folder that holds some.")


def _find_data_files(folder: Path, pattern: str) -> list[Path]:
    return [
        file
        for file in sorted(folder.glob(pattern))
        if file.is_file() and file.suffix.lower() in (*DATA_EXTENSIONS, ".txt")
        if not any(step.startswith((".", "~$")) for step in file.relative_to(folder).parts)
    ]
