"""Paging through an API, and detecting whether the last page was really the end."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from entrepot.errors import SourceError
from entrepot.extract.files.cells import as_json
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.record_paths import find_records
from entrepot.extract.files.records import Steps, split_path
from entrepot.extract.remote.http.replies import Page, get_path, is_true
from entrepot.extract.remote.http.session import ApiSession, PageRequest
from entrepot.extract.remote.http.transport import Reply, describe_status, format_origin
from entrepot.extract.remote.reads import short_digest
from entrepot.project import Source
from entrepot.project.remote import Paging

# Paging stops after this many pages in a row with no new records.
MAX_REPEATS, MAX_EMPTY, MAX_EMPTY_WITH_FLAG = 3, 20, 1000
_PAST_THE_END = (400, 404, 416, 422)
_ADVICE = {401: "Check auth.", 403: "Check auth.", 404: "Check url."}


@dataclass
class Pager:
    """An iterable of an API's pages that have records, each page once.

    After the iteration, its fields hold what is needed to check that the read was complete.
    """

    source: Source
    session: ApiSession
    first: PageRequest
    path: Steps | None = None
    record_count: int = 0
    totals: list[int] = field(default_factory=list)
    pages: dict[str, None] = field(default_factory=dict)  # their digests, in order
    has_repeated_page: bool = False  # a page came twice, and new pages came after it
    is_unfinished: bool = False  # the last reply said that there are more records

    def __iter__(self) -> Iterator[Page]:
        paging, page_request = self.source.paging, self.first
        if paging and (paging.page or paging.offset):
            page_request = self._build_numbered_request(paging, 0, 0)
        requested, idle_pages, offset, more_promised = set(), 0, 0, False
        for number in count(1):
            requested.add(short_digest(str(page_request.url), page_request.body))
            page = self._parse_page(self.session.fetch(page_request), number)
            if page is None:
                self.is_unfinished = more_promised  # the API's total may have counted only one page
                return
            listed = page.listed or []
            repeated = (content := short_digest(page.declared)) in self.pages
            if listed and not repeated:
                self.has_repeated_page |= offset > self.record_count
                self.pages[content], idle_pages = None, 0
                self.record_count += len(listed)
                yield page
            else:
                idle_pages += 1
            offset += len(listed)
            has_more = self._read_more_flag(page)
            if has_more is False:
                return
            next_request = paging and self._build_next_request(paging, page, page_request, number, offset)
            max_idle = MAX_REPEATS if repeated else MAX_EMPTY_WITH_FLAG if has_more else MAX_EMPTY
            if (
                not next_request
                or idle_pages >= max_idle
                or short_digest(str(next_request.url), next_request.body) in requested
            ):
                # If the only page repeats and points to a next one, the API is ignoring the paging parameter.
                is_paging_ignored = (
                    repeated
                    and len(self.pages) == 1
                    and bool(paging and (paging.page or paging.offset or paging.token))
                )
                points_to_next = (
                    page.points_to_next and bool(listed) and (is_paging_ignored or not next_request)
                )
                points_to_next |= is_paging_ignored and bool(paging and paging.token)
                self.is_unfinished = points_to_next if has_more is None else has_more
                return
            page_request, more_promised = next_request, bool(has_more or (listed and page.points_to_next))

    def _parse_page(self, reply: Reply, number: int) -> Page | None:
        """Return the reply as a page, or None if it is past the end and the API's total confirms that."""
        page_label = f" for page {number}" if number > 1 else ""
        if reply.status not in (200, 204):
            if reply.status in _PAST_THE_END and self._has_all_records():
                return None
            advice = (
                "Nothing was loaded." if page_label else _ADVICE.get(reply.status, "Check url and params.")
            )
            raise SourceError(
                f"{format_origin(reply.url)} {describe_status(reply.status)}{page_label}. {advice}"
            )
        expected = DeclaredColumns(self.source)
        if self.path is None and reply.status == 200:
            records_path = self.source.records
            self.path = split_path(records_path) if records_path else find_records(reply.document, expected)
        page = Page(reply, self.path or (), expected)
        if page.is_failure and self.source.total is not False:
            raise SourceError(
                f"The reply{page_label} reports errors in place of records. Try it by hand. "
                "If that is how the API says that there are none, set total = false."
            )
        if page.has_errors:
            raise SourceError(
                f"The reply{page_label} reports errors, so its records may be incomplete. Try it by hand."
            )
        if self.source.total is not False and (total := page.find_total(self.source.total)) is not None:
            self.totals.append(total)
        elif self.source.total and not self.totals and reply.status == 200:
            raise SourceError(f'The reply has no number at "{self.source.total}". Check total.')
        if page.listed is None:
            if self._has_all_records():
                return None
            raise SourceError(
                f'The reply{page_label} has no records at "{".".join(page.path)}". Check records.'
            )
        return page

    def _has_all_records(self) -> bool:
        return bool(self.totals) and self.record_count == max(self.totals)

    def _read_more_flag(self, page: Page) -> bool | None:
        """Return the reply's "has more" flag, from `paging.more` or a usual name, or None if it has none."""
        paging = self.source.paging
        if not (paging and paging.more):
            return page.more_flag
        has_more = get_path(page.reply.document, paging.more)
        return page.more_flag if has_more is None else is_true(has_more)

    def _build_numbered_request(self, paging: Paging, pages: int, records: int) -> PageRequest:
        if paging.page:
            return self.first.with_parameter(
                paging.page, (1 if paging.start is None else paging.start) + pages
            )
        return self.first.with_parameter(paging.offset or "", (paging.start or 0) + records)

    def _build_next_request(
        self, paging: Paging, page: Page, page_request: PageRequest, pages: int, records: int
    ) -> PageRequest | None:
        """Return the request for the next page, or None if there is none."""
        if paging.page or paging.offset:
            return (
                self._build_numbered_request(paging, pages, records)
                if page.listed or self._read_more_flag(page)
                else None
            )
        path = paging.token or paging.next_url
        pointer = get_path(page.reply.document, path) if path else page.next_link
        if pointer in (None, "", False):
            return None
        if paging.parameter:
            plain = isinstance(pointer, str) or page_request.body is not None
            return self.first.with_parameter(paging.parameter, pointer if plain else as_json(pointer))
        if not isinstance(pointer, str):
            raise SourceError(f'What the reply has at "{path}" is no address. Check paging.next_url.')
        return PageRequest(self.session.resolve_link(page.reply, pointer), page_request.body)
