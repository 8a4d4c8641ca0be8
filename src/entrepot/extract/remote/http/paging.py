"""Walking through an API's pages, to an end that is no break."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from entrepot.errors import SourceError
from entrepot.extract.files.cells import as_json
from entrepot.extract.files.expected import Expected
from entrepot.extract.files.nesting import find_records
from entrepot.extract.files.records import Steps, steps_of
from entrepot.extract.remote.http.replies import Page, at, is_true
from entrepot.extract.remote.http.session import Question, Session
from entrepot.extract.remote.http.transport import Reply, answered, origin
from entrepot.extract.remote.reads import digest
from entrepot.project import Source
from entrepot.project.remote import Paging

# How many pages in a row may bring nothing before they are taken for the end.
MOST_REPEATS, MOST_EMPTY, MOST_EMPTY_WITH_FLAG = 3, 20, 1000
_PAST_THE_END = (400, 404, 416, 422)
_ADVICE = {401: "Check auth.", 403: "Check auth.", 404: "Check url."}


@dataclass
class Walk:
    """Iterate it for the pages that have records, each once. Then it tells what the API said of the whole."""

    source: Source
    session: Session
    first: Question
    path: Steps | None = None
    listed: int = 0
    totals: list[int] = field(default_factory=list)
    pages: dict[str, None] = field(default_factory=dict)  # their digests, in order
    doubled: bool = False  # a page came twice, and new ones after it
    unfinished: bool = False  # the last reply said that more follows

    def __iter__(self) -> Iterator[Page]:
        paging, question = self.source.paging, self.first
        if paging and (paging.page or paging.offset):
            question = self._numbered(paging, 0, 0)
        asked, idle, offset, promised = set(), 0, 0, False
        for number in count(1):
            asked.add(digest(str(question.url), question.body))
            page = self._page(self.session.ask(question), number)
            if page is None:
                self.unfinished = promised  # the count may have been that of one page
                return
            listed = page.listed or []
            repeated = (content := digest(page.declared)) in self.pages
            if listed and not repeated:
                self.doubled |= offset > self.listed
                self.pages[content], idle = None, 0
                self.listed += len(listed)
                yield page
            else:
                idle += 1
            offset += len(listed)
            flag = self._flag(page)
            if flag is False:
                return
            following = paging and self._following(paging, page, question, number, offset)
            most = MOST_REPEATS if repeated else MOST_EMPTY_WITH_FLAG if flag else MOST_EMPTY
            if not following or idle >= most or digest(str(following.url), following.body) in asked:
                # A lone page that repeats and points on tells of a parameter that the API does not know.
                ignored = (
                    repeated
                    and len(self.pages) == 1
                    and bool(paging and (paging.page or paging.offset or paging.token))
                )
                points_on = page.points_on and bool(listed) and (ignored or not following)
                points_on |= ignored and bool(paging and paging.token)
                self.unfinished = points_on if flag is None else flag
                return
            question, promised = following, bool(flag or (listed and page.points_on))

    def _page(self, reply: Reply, number: int) -> Page | None:
        """None where the API has nothing more to give, and its own count bears that out."""
        which = f" for page {number}" if number > 1 else ""
        if reply.status not in (200, 204):
            if reply.status in _PAST_THE_END and self._has_all():
                return None
            advice = "Nothing was loaded." if which else _ADVICE.get(reply.status, "Check url and params.")
            raise SourceError(f"{origin(reply.url)} {answered(reply.status)}{which}. {advice}")
        expected = Expected(self.source)
        if self.path is None and reply.status == 200:
            given = self.source.records
            self.path = steps_of(given) if given else find_records(reply.document, expected)
        page = Page(reply, self.path or (), expected)
        if page.is_excuse and self.source.total is not False:
            raise SourceError(
                f"The reply{which} reports errors in place of records. Try it by hand. "
                "If that is how the API says that there are none, set total = false."
            )
        if page.has_errors:
            raise SourceError(
                f"The reply{which} reports errors, so its records may be incomplete. Try it by hand."
            )
        if self.source.total is not False and (total := page.total(self.source.total)) is not None:
            self.totals.append(total)
        elif self.source.total and not self.totals and reply.status == 200:
            raise SourceError(f'The reply has no number at "{self.source.total}". Check total.')
        if page.listed is None:
            if self._has_all():
                return None
            raise SourceError(f'The reply{which} has no records at "{".".join(page.path)}". Check records.')
        return page

    def _has_all(self) -> bool:
        return bool(self.totals) and self.listed == max(self.totals)

    def _flag(self, page: Page) -> bool | None:
        paging = self.source.paging
        if not (paging and paging.more):
            return page.flag
        flag = at(page.reply.document, paging.more)
        return page.flag if flag is None else is_true(flag)

    def _numbered(self, paging: Paging, pages: int, records: int) -> Question:
        if paging.page:
            return self.first.giving(paging.page, (1 if paging.start is None else paging.start) + pages)
        return self.first.giving(paging.offset or "", (paging.start or 0) + records)

    def _following(
        self, paging: Paging, page: Page, question: Question, pages: int, records: int
    ) -> Question | None:
        if paging.page or paging.offset:
            return self._numbered(paging, pages, records) if page.listed or self._flag(page) else None
        path = paging.token or paging.next_url
        given = at(page.reply.document, path) if path else page.link
        if given in (None, "", False):
            return None
        if paging.parameter:
            plain = isinstance(given, str) or question.body is not None
            return self.first.giving(paging.parameter, given if plain else as_json(given))
        if not isinstance(given, str):
            raise SourceError(f'What the reply has at "{path}" is no address. Check paging.next_url.')
        return Question(self.session.linked(page.reply, given), question.body)
