"""Groups sample files into sources, and finds the file pattern that matches each source's files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path

from entrepot.discover.drafts import Draft
from entrepot.extract.files.patterns import parse_name_date
from entrepot.project.file_settings import DATE
from entrepot.staging.headers import column_name

_DATE = re.compile(rf"(?<!\d){DATE}(?!\d)")
_TIME_OF_DAY = re.compile(r"^[-_ T](?:[01]\d|2[0-3])(?:[-_.:]?[0-5]\d){1,2}(?:[-_.]?\d{3})?(?=\.|$)")
_NUMBER = re.compile(r"\d+(?:[-_]\d+)*")
_TOKEN = re.compile(r"(\{date\}|[^\W_]+)")
_EXTENSION = re.compile(r"(\.\w+)?(\.gz|\.zip)?$", re.IGNORECASE)


def group_files(
    headers: Mapping[Path, tuple[str, ...]], folder: Path, sheet: str | None, taken: Iterable[str]
) -> list[Draft]:
    """Return a draft source for each group of files, under a name that is not in `taken`.

    Files belong together if their names differ only by a date. Groups with the same headers are then merged
    if one wider pattern matches all of them and no other group.
    """
    by_pattern: dict[str, list[Path]] = {}
    for file in sorted(headers):
        by_pattern.setdefault(_file_pattern(file, folder), []).append(file)
    siblings: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for pattern, files in by_pattern.items():
        for wider in _wider_patterns(pattern) if len(headers[files[-1]]) > 2 or "{date}" in pattern else ():
            siblings.setdefault((wider, headers[files[-1]]), []).append(pattern)
    for (wider, _), patterns in sorted(siblings.items(), key=lambda item: -len(item[1])):
        matched = [pattern for pattern in by_pattern if pattern in patterns or _covers(wider, pattern)]
        if len(patterns) > 1 and set(matched) == set(patterns):
            by_pattern[wider] = [file for pattern in patterns for file in by_pattern.pop(pattern)]
    drafts: dict[str, Draft] = {}
    for pattern, files in by_pattern.items():
        title = _source_title(pattern, folder)
        if sheet:
            title = f"{title} {sheet}" if re.search(r"\d", sheet) else sheet
        name = column_name(title, {*taken, *drafts})
        drafts[name] = Draft(
            name, pattern, [f for _, f in sorted(zip(file_dates(files), files, strict=True))]
        )
    return list(drafts.values())


def apply_file_name_hints(draft: Draft) -> None:
    """Set the date order and `{seq}` from the files' names, or warn where the names are ambiguous.

    The draft's kind of delivery must already be chosen.
    """
    orders = file_date_orders(draft.files)
    if orders and draft.settings.get("date_order") not in orders:
        if orders[1:]:
            draft.warnings.append(
                "Its files are named by day and month. "
                'None is taken until you set date_order = "dmy" or "mdy".'
            )
        else:
            for column in draft.columns.values():
                if column.is_temporal and "date_order" in draft.settings:
                    column.settings["date_order"] = draft.settings["date_order"]
            draft.settings["date_order"] = orders[0]
    if "*" not in draft.pattern or not draft.files[1:]:
        return
    days = file_dates(draft.files)
    if draft.delivery == "changes" and draft.pattern.count("*") == 1 and _is_numbered_series(draft.files):
        draft.pattern = draft.pattern.replace("*", "{seq}")
    elif draft.delivery != "changes" and "{part}" not in draft.pattern and len(set(days)) < len(days):
        draft.warnings.append(
            "Each of its files is taken to replace the one before. If * stands for a shop or a page, "
            "write {part} in its place, and add a column part to the columns and the key."
        )


def _is_numbered_series(files: list[Path]) -> bool:
    """True if the files' names hold consecutive numbers, such as 001, 002 and 003.

    The numbers must be padded with zeros: counters are, but years and most shop numbers are not.
    """
    found = [number for file in files for number in _NUMBER.findall(file.name)]
    if len(found) != len(files) or not all(re.fullmatch(r"0\d{2,17}", number) for number in found):
        return False
    numbers = sorted(map(int, found))
    return numbers == list(range(numbers[0], numbers[-1] + 1))


def file_date_orders(files: list[Path]) -> list[str]:
    """Return the date orders ("dmy", "mdy") that fit the files' names; none if the year comes first."""
    dates = list(filter(None, map(_date_text, files)))
    if all(map(parse_name_date, dates)):
        return []
    fitting = [order for order in ("dmy", "mdy") if all(parse_name_date(day, order) for day in dates)]
    return fitting[:1] if "." in dates[0] else fitting


def file_dates(files: list[Path]) -> list[date]:
    """Return the date in each file's name, or `date.min` for a name that has none."""
    order = next(iter(file_date_orders(files)), None)
    times = (parse_name_date(written, order) if (written := _date_text(file)) else None for file in files)
    return [named.date() if named else date.min for named in times]


def _date_text(file: Path) -> str | None:
    found = _find_date(f"{file.parent.name}/{file.name}")
    return found[0] if found else None


def _find_date(name: str) -> re.Match[str] | None:
    """Find the last plausible date in a name."""
    for found in reversed(list(_DATE.finditer(name))):
        named = parse_name_date(found[0], "dmy") or parse_name_date(found[0], "mdy")
        if named and 1900 <= named.year < 2100:
            return found
    return None


def _file_pattern(file: Path, folder: Path) -> str:
    """Return the file's path as a pattern, with `{date}` for its date and `*` for a time of day after it."""
    path = (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()
    *folders, last = re.sub(r"\$?[{}]", "*", path).split("/")
    name = "/".join([*folders[-1:], last])
    if found := _find_date(name):
        before, after = (_DATE.sub("*", piece) for piece in (name[: found.start()], name[found.end() :]))
        name = before + "{date}" + _TIME_OF_DAY.sub("*", after)
    return "/".join([*folders[:-1], name])


def _wider_patterns(pattern: str) -> Iterator[str]:
    """Yield wider patterns: with `*` for the numbers, or with `{part}` for one word or for the folder."""
    folder, slash, name = pattern.rpartition("/")
    stem = _EXTENSION.sub("", name, count=1)
    before, after = folder + slash, name[len(stem) :]
    if (unnumbered := _NUMBER.sub("*", stem)) != stem and "{date}" not in pattern:
        yield before + unnumbered + after
    pieces = _TOKEN.split(stem)
    keywords = [index for index in range(1, len(pieces), 2) if pieces[index] != "{date}"]
    for index in keywords if len(keywords) > 1 else ():
        yield before + "".join([*pieces[:index], "{part}", *pieces[index + 1 :]]) + after
    if "/" in folder and "{date}" not in folder:
        yield f"{folder.rpartition('/')[0]}/{{part}}/{name}"


def _covers(wider: str, pattern: str) -> bool:
    """True if `wider` matches the narrower `pattern`."""
    rule = "[^/]*".join(map(re.escape, re.split(r"\*|\{part\}", wider)))
    return re.fullmatch(rule, pattern, re.IGNORECASE) is not None


def _source_title(pattern: str, folder: Path) -> str:
    """Return what to name a source after: the file's name if it has letters, else the nearest folder's."""
    *folders, name = re.sub(r"\{\w+\}|\*", " ", pattern).split("/")
    names = [_EXTENSION.sub("", name, count=1), *reversed(folders), folder.name]
    return next((name for name in names if re.search(r"[^\W\d_]", name) and name != "inbox"), "records")
