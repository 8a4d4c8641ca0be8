import json

import pytest

pytestmark = pytest.mark.slow

ROWS = [{"id": n, "name": f"n{n}"} for n in range(1, 6)]


def declare(site, api, settings="", delivery="snapshot", records='records = "data"'):
    site.project(f"""
        [sources.orders]
        url = "{api.url}/orders?shop=7"
        {records}
        delivery = "{delivery}"
        key = "id"
        columns = {{ id = "integer", name = "text" }}
        {settings}""")


def ids(site):
    return [row[0] for row in site.rows("SELECT id FROM latest.orders ORDER BY id")]


def failure(site):
    report = site.warehouse.run()
    assert (report.exit_code, report.batches) == (1, [])
    return report.failures["orders"]


def start(request):
    return int(request.query.get("from", 0))


def by_next_url(request):
    at = start(request)
    return {"data": ROWS[at : at + 2], "links": {"next": f"orders?from={at + 2}" if at < 3 else None}}


def by_link_header(request):
    at = start(request)
    link = f'</a,b>; title="x, rel=next"; rel=prev, </orders?v=1;2&from={at + 2}>; rel="last NEXT"'
    return 200, {"Link": link} if at < 3 else {}, {"data": ROWS[at : at + 2]}


def by_page(request):
    return {"data": ROWS[2 * start(request) - 2 :][:2]}


def by_offset(request):
    return {"data": ROWS[start(request) :][:2], "meta": {"total": 5}}


def by_token(request):
    at = start(request)
    return {"data": ROWS[at : at + 2], "meta": {"token": str(at + 2) if at < 3 else ""}}


def by_last_id(request):
    return {"data": ROWS[start(request) :][:2], "has_more": start(request) < 3}


def with_a_flag_alone(request):
    assert start(request) <= 3
    return by_page(request) | {"last": {"goes_on": start(request) < 3}}


def last_page_for_ever(request):
    rows = ROWS[2 * min(start(request), 3) - 2 :][:2]
    return {"data": [row | {"signed_link": start(request)} for row in rows]}


def linking_to_itself(request):
    at = start(request)
    return {"data": ROWS[at : at + 2], "links": {"next": f"?from={min(at + 2, 4)}"}}


def linking_on_for_ever(request):
    at = start(request)
    return {"data": ROWS[at : at + 2], "links": {"next": f"?from={at + 2}"}}


def with_empty_pages_between(request):
    at = start(request)
    return {"data": ROWS[at // 3 :][: 1 - min(at % 3, 1)], "meta": {"token": at + 1 if at < 12 else None}}


def missing_past_the_end(request):
    return by_page(request) | {"count": 5} if start(request) <= 3 else (404, {}, {})


NEXT, PAGE, OFFSET = 'next_url = "links.next"', 'page = "from"', 'offset = "from"'
TOKEN = 'token = "meta.token", parameter = "from"'


@pytest.mark.parametrize(
    ("answer", "paging"),
    [
        (by_next_url, NEXT),
        (by_link_header, "link_header = true"),
        (by_page, PAGE),
        (by_offset, OFFSET),
        (by_token, TOKEN),
        (by_last_id, 'token = "data.-1.id", parameter = "from"'),
        (with_a_flag_alone, f'{PAGE}, more = "last.goes_on"'),
        (last_page_for_ever, PAGE),
        (linking_to_itself, NEXT),
        (linking_on_for_ever, NEXT),
        (with_empty_pages_between, TOKEN),
        (missing_past_the_end, PAGE),
    ],
    ids=lambda given: getattr(given, "__name__", ""),
)
def test_every_way_of_paging_gives_each_row_once_and_ends(site, api, answer, paging):
    declare(site, api, f"paging = {{ {paging} }}")
    api.answer = answer
    assert [batch.rows for batch in site.run().batches] == [5]
    assert ids(site) == [1, 2, 3, 4, 5]
    assert api.requests[0].query["shop"] == "7"


@pytest.mark.sample
def test_with_a_body_the_question_is_posted_and_the_token_goes_into_it(site, api):
    paging = 'paging = { token = "info.end", parameter = "variables.after", more = "info.more" }'
    declare(site, api, f'body = {{ query = "q", variables = {{ first = 2 }} }}\n{paging}')

    def answer(request):
        at = json.loads(request.body)["variables"].get("after", 0)
        return {"data": ROWS[at : at + 2], "info": {"end": at + 2, "more": at < 3}}

    api.answer = answer
    site.run()
    assert ids(site) == [1, 2, 3, 4, 5]
    assert json.loads(api.requests[-1].body) == {"query": "q", "variables": {"first": 2, "after": 4}}


@pytest.mark.parametrize("document", [ROWS, {"ok": True, "result": {"orders": ROWS}}])
def test_records_are_found_with_no_path_given(site, api, document):
    declare(site, api, records="")
    api.answer = lambda _: document
    site.run()
    assert ids(site) == [1, 2, 3, 4, 5]


def test_a_total_counts_the_parents_when_the_records_are_their_children(site, api):
    declare(site, api, records='records = "data.lines"')
    api.answer = lambda _: {"total": 2, "data": [{"lines": ROWS[:2]}, {"lines": ROWS[2:]}]}
    site.run()
    assert ids(site) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("answer", "settings", "said"),
    [
        ({"data": ROWS[:2], "total": 5}, "", "Only 2 of 5 records"),
        ((200, {"X-Total-Count": "5"}, {"data": ROWS[:2]}), "", "Only 2 of 5 records"),
        ({"data": ROWS[:2], "n": {"all": 5}}, 'total = "n.all"', "Only 2 of 5 records"),
        ({"data": ROWS[:2], "total": 5}, f"paging = {{ {PAGE} }}", "Only 2 of 5 records"),
        ({"data": ROWS[:2], "links": {"next": "?from=2"}}, "", "next page follows. Set paging"),
        ({"data": ROWS[:2], "has_more": True}, "", "next page follows"),
        ({"data": ROWS[:2], "has_more": True}, f"paging = {{ {PAGE} }}", "next page follows"),
        ((200, {"Link": "<?from=2>; rel=next"}, {"data": ROWS[:2]}), "", "next page follows"),
        ({"data": ROWS[:2], "next": "?from=2"}, 'paging = { next_url = "nxt" }', "Check paging"),
        ({"data": ROWS[:2], "next": "?p=2"}, f"paging = {{ {PAGE} }}", "Check paging"),
        ({"data": ROWS[:2], "meta": {"token": "x"}}, f"paging = {{ {TOKEN} }}", "Check paging"),
        ({"data": ROWS[:2], "meta": {"token": "\ud83d"}}, f"paging = {{ {TOKEN} }}", "into an address"),
        ({"data": [], "errors": {"token": "spent"}}, "", "reports errors"),
        ({"data": [], "ok": False}, "", "reports errors"),
        ({"message": "try again"}, "", 'no records at "data"'),
        ({"data": None}, "", 'no records at "data"'),
        ({"data": ROWS, "errors": [{"message": "x"}]}, "", "reports errors"),
        (b'{"data": [{"id": 1}, ', "", "not JSON, or is cut off"),
        ((200, {"Content-Length": 500}, {"data": ROWS}), "", "broke off"),
        ((206, {}, {"data": ROWS[:2]}), "", "answered 206"),
    ],
)
def test_a_part_is_never_taken_for_the_whole(site, api, answer, settings, said):
    declare(site, api, settings)
    api.answer = lambda _: answer
    assert said in failure(site)


def test_counts_that_mean_something_else_can_be_waived(site, api):
    declare(site, api, "total = false")
    api.answer = lambda _: {"data": ROWS, "total": 1500}
    assert site.run().batches[0].status == "loaded"


@pytest.mark.parametrize("second", [(500, {}, {}), (404, {}, {}), {"error": "busy"}])
def test_a_read_that_breaks_off_deletes_nothing(site, api, second):
    declare(site, api, f"paging = {{ {PAGE} }}")
    api.answer = by_page
    site.run()
    api.answer = lambda request: second if start(request) == 3 else by_page(request)
    assert site.warehouse.run().exit_code == 1
    assert (ids(site), site.statuses()) == ([1, 2, 3, 4, 5], ["loaded"])


@pytest.mark.parametrize(
    ("delivery", "total", "said"),
    [("snapshot", True, "4 of 5"), ("snapshot", False, "came twice"), ("changes", True, "4 of 5")],
)
def test_an_update_that_shifts_rows_between_pages_fails_the_read(site, api, delivery, total, said):
    declare(site, api, f"paging = {{ {OFFSET} }}", delivery)

    def answer(request):
        rows = ROWS if len(api.requests) == 1 else [*ROWS[1:], {"id": 1, "name": "moved"}]
        return {"data": rows[start(request) :][:2]} | ({"total": 5} if total else {})

    api.answer = answer
    assert said in failure(site)
    site.run()
    assert ids(site) == [1, 2, 3, 4, 5]


def test_a_deletion_that_shifts_rows_between_pages_fails_the_read(site, api):
    declare(site, api, f"paging = {{ {OFFSET} }}")

    def answer(request):
        rows = ROWS if len(api.requests) == 1 else ROWS[1:]
        return {"data": rows[start(request) :][:2], "total": len(rows)}

    api.answer = answer
    assert "4 of 5" in failure(site)


def test_a_feed_of_versions_may_have_one_key_on_several_pages(site, api):
    declare(site, api, f'paging = {{ {OFFSET} }}\ninscribed_at = "at"', "changes")
    versions = [{"id": 1, "name": f"v{n}", "at": f"2026-01-0{n}"} for n in range(1, 6)]
    api.answer = lambda request: {"data": versions[start(request) :][:2], "total": 5}
    site.run()
    assert site.value("SELECT count(*) FROM history.orders") == 5


def test_an_api_that_shows_only_a_window_keeps_the_keys_outside_it(site, api):
    declare(site, api, 'absent = "kept"')
    for window in (ROWS[:3], ROWS[2:], []):
        api.answer = lambda _, window=window: {"data": window}
        site.run()
    assert ids(site) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("second", [(404, {}, {}), {"error": "busy"}])
def test_the_count_of_one_page_does_not_excuse_a_next_page_that_fails(site, api, second):
    declare(site, api, f"paging = {{ {NEXT} }}")
    api.answer = lambda request: second if start(request) else by_next_url(request) | {"count": 2}
    assert "next page follows" in failure(site)
