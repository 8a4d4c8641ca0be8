"""The parts of an API's reply: its records, their total, and whether there is a next page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.files.records import Steps
from entrepot.extract.remote.http.transport import Reply

_LINK = re.compile(r'<([^>]*)>((?:[^,"]|"(?:[^"\\]|\\.)*")*)')
_LINK_PARAMETER = re.compile(r';\s*([^\s=;]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)')
# The names that APIs commonly use, normalised like headers.
_METADATA_OBJECTS = (
    "meta",
    "metadata",
    "links",
    "paging",
    "pagination",
    "page",
    "pageinfo",
    "responsemetadata",
)
_TOTALS = ("total", "totalcount", "totalresults", "totalitems", "totalentries", "totalrecords")
_MORE_TOTALS = ("totalelements", "totalsize", "odatacount", "count")
_TOTAL_HEADERS = ("x-total-count", "x-total", "x-wp-total")
_NEXT = ("next", "nexturl", "nextlink", "nextpage", "nextpageurl", "odatanextlink", "nextrecordsurl")
_NEXT_TOKENS = ("nextcursor", "nexttoken", "nextpagetoken", "nextoffset")
_FLAGS = ("hasmore", "hasnext", "hasnextpage", "more")


def get_path(document: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. A number indexes a list, and a name may contain dots."""
    if not path:
        return document
    if isinstance(document, list):
        step, _, rest = path.partition(".")
        is_index = re.fullmatch(r"-?\d+", step) and -len(document) <= int(step) < len(document)
        return get_path(document[int(step)], rest) if is_index else None
    names = [n for n in document if f"{path}.".startswith(f"{n}.")] if isinstance(document, dict) else []
    return (
        get_path(document[name], path[len(name) + 1 :]) if (name := max(names, key=len, default="")) else None
    )


def is_true(flag: Any) -> bool:
    return str(flag).lower() in ("true", "1")


@dataclass(frozen=True)
class Page:
    """One reply of an API, with the path to its records."""

    reply: Reply
    path: Steps  # to the records
    expected: DeclaredColumns

    @property
    def listed(self) -> list[Any] | None:
        """The items that the API pages through: the first list on the path to the records, or None."""
        if self.reply.status == 204:
            return []
        value = self._trace_path()[-1]
        return value if isinstance(value, list) else [value] if isinstance(value, dict) else None

    @cached_property
    def declared(self) -> list[dict[str, Any]]:
        """The declared fields of each listed item, for comparing pages and records.

        Other fields, such as signed links, may differ in every reply. An item that has no declared field, or
        that only wraps the records, is taken whole.
        """
        only_wraps_records = len(self._trace_path()) <= len(self.path)
        return [
            dict(() if only_wraps_records else self._find_declared_fields(item, "")) or {"": item}
            for item in self.listed or ()
        ]

    @property
    def has_errors(self) -> bool:
        """True if the reply lists errors as GraphQL does: with status 200, beside partial data."""
        errors = get_path(self.reply.document, "errors")
        return self.path[:1] not in ((), ("errors",)) and isinstance(errors, list) and bool(errors)

    @property
    def is_failure(self) -> bool:
        """True if the list is empty because the request failed, and not because the records have ended."""
        document = self.reply.document
        if self.listed != [] or not isinstance(document, dict):
            return False
        refused = document.get("ok") is False or document.get("success") is False
        return refused or any(document.get(name) and document[name] != "0" for name in ("error", "errors"))

    @property
    def next_link(self) -> str | None:
        """The "next" target of the Link header, or None.

        By RFC 8288, a link may have several relations, in upper or lower case, and only its first `rel`
        counts.
        """
        for target, parameters in _LINK.findall(self.reply.headers.get("link", "")):
            relations = [
                value for name, value in _LINK_PARAMETER.findall(parameters) if name.lower() == "rel"
            ]
            if relations and "next" in relations[0].strip('"').lower().split():
                return str(target)
        return None

    def find_total(self, path: str | None) -> int | None:
        """Return the number of records that the API reports: at `path` or in a usual field or header."""
        candidates = (
            [get_path(self.reply.document, path)]
            if path
            else list(self._find_metadata(*_TOTALS, *_MORE_TOTALS))
        )
        candidates += [] if path else [self.reply.headers.get(header) for header in _TOTAL_HEADERS]
        return max((int(n) for n in candidates if re.fullmatch(r"\d{1,18}", str(n), re.ASCII)), default=None)

    @property
    def more_flag(self) -> bool | None:
        """The value of a flag with a usual name, such as `has_more`, or None if there is none."""
        return next((flag for flag in self._find_metadata(*_FLAGS) if isinstance(flag, bool)), None)

    @property
    def points_to_next(self) -> bool:
        """True if the reply has a link or a token for a next page."""
        pointers = (
            value not in (None, False, "", "0", "-1", {})
            for value in self._find_metadata(*_NEXT, *_NEXT_TOKENS)
        )
        return bool(self.next_link) or any(pointers)

    def _find_declared_fields(self, record: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in record.items() if isinstance(record, dict) else ():
            if value is not None and (column := self.expected.column(prefix + name)):
                yield column, value
            if isinstance(value, dict) and self.expected.inside(prefix + name):
                yield from self._find_declared_fields(value, f"{prefix}{name}.")

    def _trace_path(self) -> list[Any]:
        """Return the values on the path from the document to the records, up to the first list."""
        values = [self.reply.document]
        for step in self.path:
            if isinstance(values[-1], list):
                break
            values.append(values[-1].get(step) if isinstance(values[-1], dict) else None)
        return values

    def _find_metadata(self, *names: str) -> Iterator[Any]:
        """Yield the values of fields with these names, beside the records or in objects such as `meta`."""
        objects = [parent for parent in self._trace_path()[:-1] if isinstance(parent, dict)]
        for parent in objects:  # the list grows as nested objects are found
            for name, value in parent.items():
                if normalise_header(name) in names:
                    yield value
                elif normalise_header(name) in _METADATA_OBJECTS and isinstance(value, dict):
                    objects.append(value)
