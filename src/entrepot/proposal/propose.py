"""From sample files to a whole project."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from entrepot.engines.embedded import embedded
from entrepot.errors import UnreadableDelivery, UsageError
from entrepot.extract.files.headers import normal
from entrepot.extract.files.inbox import DATA_EXTENSIONS
from entrepot.project import Project
from entrepot.proposal.drafts import Draft
from entrepot.proposal.grouping import group, settle_names
from entrepot.proposal.keys import propose_key
from entrepot.proposal.links import propose_privacy, propose_references
from entrepot.proposal.samples import Sample, gather, read_sample
from entrepot.proposal.star import StarDraft
from entrepot.proposal.types import propose_types
from entrepot.proposal.writing import STARTER, project_text

_SAMPLED_ROWS = 500_000  # in all, as the readers' chunks allow
_SQLITE = (".sqlite", ".sqlite3", ".db")
Samples = dict[Path, Sample]


@dataclass(frozen=True)
class Proposal:
    text: str  # of the project file
    summary: tuple[str, ...] = ()  # a line for each source, and for the star
    doubts: tuple[str, ...] = ()


def propose(paths: Sequence[Path], folder: Path) -> Proposal:
    if not paths:
        return Proposal(STARTER)
    with TemporaryDirectory() as scratch, embedded(Project(), Path(scratch)) as local:
        sheets, skipped = _read(paths, Path(scratch))
        drafts: dict[str, Draft] = {}
        for sheet, samples in sheets.items():
            headers = {f: tuple(sorted(map(normal, s.raw.header.values()))) for f, s in samples.items()}
            for draft in group(headers, folder, sheet, drafts):
                drafts[draft.name] = draft
                gather(local, draft, samples, folder)
                semicolons = any(samples[file].raw.about["delimiter"] == ";" for file in draft.files)
                propose_types(local, draft, "continental" if semicolons else "unknown")
        found = list(drafts.values())
        for draft in found:
            propose_key(local, draft, list(drafts))
            settle_names(draft)
        propose_references(local, drafts)
        propose_privacy(drafts)
        star = StarDraft(local, drafts)
    summary = [f"{d.name}: {d.delivery}, known by {', '.join(d.key)}, from {d.pattern}" for d in found]
    tables = [*(f"fact_{name}" for name in star.facts), *(f"dim_{name}" for name in star.dimensions)]
    summary += [f"The star: {', '.join(tables)}"] if tables else []
    doubts = [f"{draft.name}: {doubt}" for draft in found for doubt in draft.doubts]
    return Proposal(project_text(found, star.dimensions, star.facts), tuple(summary), (*skipped, *doubts))


def _read(paths: Sequence[Path], scratch: Path) -> tuple[dict[str | None, Samples], list[str]]:
    """The samples by their sheet, which is None but in a workbook of several tables."""
    files = list(dict.fromkeys(_files(paths)))
    sheets: dict[str | None, Samples] = {}
    skipped, numbers = [], count()

    def read(file: Path, sheet: str | None) -> None:
        copy, what = (
            scratch / f"{next(numbers)}.parquet",
            file.name + (f' (sheet "{sheet}")' if sheet else ""),
        )
        try:
            found = read_sample(
                file, copy, _SAMPLED_ROWS // len(files) + 1, {"sheet": sheet} if sheet else {}
            )
        except UnreadableDelivery as error:
            database = f'For a table of it, write a source with database = "sqlite:///{file}" and table.'
            skipped.append(f"{what} is left out. {database if file.suffix in _SQLITE else error}")
            return
        if found.sheets[1:]:
            for name in found.sheets:
                read(file, name)
        elif found.layout.get("header_rows") == 0 or any(map(str.strip, found.raw.header.values())):
            sheets.setdefault(sheet, {})[file] = found
        else:
            skipped.append(f"{what} is left out. It shows no columns.")

    for file in files:
        read(file, None)
    if not sheets:
        raise UsageError(
            "\n".join([*skipped, "No sample could be read. Give files that have a header and rows."])
        )
    return sheets, skipped


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            folder = path.resolve()
            yield from _data(folder, "*") or _data(folder, "*/*")
        elif path.is_file():
            yield path.parent.resolve() / path.name
        else:
            raise UsageError(f"There is no file {path}. Give sample files, or a folder that holds some.")


def _data(folder: Path, pattern: str) -> list[Path]:
    return [
        file
        for file in sorted(folder.glob(pattern))
        if file.is_file() and file.suffix.lower() in (*DATA_EXTENSIONS, ".txt")
        if not any(step.startswith((".", "~$")) for step in file.relative_to(folder).parts)
    ]
