"""What `belongs_to` and `owner` declare, and what is inferred without them."""

import pytest

from entrepot.errors import ProjectError


def source(name, columns, key='"id"', more=""):
    return f"""
[sources.{name}]
files = "inbox/{name}_{{date}}.csv"
delivery = "snapshot"
key = {key}
{more}
columns = {{ {columns} }}
"""


PEOPLE = source("customers", 'id = "text"', more="subject = true")
PEOPLE += source("staff", 'id = "text"', more="subject = true")
PAIR = 'account.references = "accounts", who.references = "customers"'
HOLDERS = source("holders", PAIR, '["account", "who"]')


def orders(address="personal = true", clerk="", more=""):
    columns = f'id = "text", who.references = "customers", clerk = {{ references = "staff"{clerk} }}'
    return source("orders", f"{columns}, address = {{ {address} }}", more=more)


def owners(site, toml, name):
    found = site.project(PEOPLE + toml).warehouse.project.erasure_scopes[name].owners
    return found.names, found.undecided


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        (orders(), (["who", "clerk"], True)),
        (orders(clerk=", owner = false"), (["who"], False)),
        (orders(more='belongs_to = "who"'), (["who"], False)),
        (orders(address='belongs_to = "who"'), (["who"], False)),
        (orders(more='belongs_to = ["who", "clerk"]'), (["who", "clerk"], False)),
    ],
)
def test_a_row_with_two_paths_is_undecided_until_the_project_says(site, toml, expected):
    assert owners(site, toml, "orders") == expected


def test_a_link_table_is_inferred_only_for_personal_columns_with_no_other_path(site):
    plain = source("accounts", 'id = "text"')
    entries = source("entries", 'id = "text", account.references = "accounts", label.personal = true')
    assert "accounts" not in site.project(PEOPLE + plain + HOLDERS).warehouse.project.erasure_scopes
    assert owners(site, plain + HOLDERS + entries, "accounts") == (["holders"], False)
    assert owners(site, plain + HOLDERS + entries, "holders") == (["who"], False)


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (orders(more='belongs_to = "wo"'), 'Did you mean "who"'),
        (orders(clerk=", owner = false", more='belongs_to = "clerk"'), "is not a reference or a link table"),
        (orders(clerk=', belongs_to = "who"'), "has no owner of its own"),
        (source("kin", 'id = "text"', more='subject = true\nbelongs_to = "id"'), "Each row is a person"),
        (
            source("accounts", 'id = "text", iban.personal = true')
            + HOLDERS
            + source("proxies", PAIR, '["account", "who"]'),
            'belongs_to = "holders" or belongs_to = "proxies"',
        ),
    ],
)
def test_owners_that_cannot_be_followed_are_a_project_error(site, toml, said):
    with pytest.raises(ProjectError, match=said):
        site.project(PEOPLE + toml).run()
