import pytest

from entrepot.errors import SourceError
from entrepot.extract.remote import mysql

API, TABLE = 'url = "https://shop.example"', 'database = "sqlite:///a.db"\ntable = "t"'


@pytest.mark.parametrize(
    ("settings", "delivery", "said"),
    [
        ('url = "shop.example"', "snapshot", 'starts with "https://"'),
        (f'{API}\nauth = {{ bearer = "plain-secret" }}', "snapshot", "environment variable"),
        (f'{API}\nauth = {{ bearer = "${{A}}", user = "b" }}', "snapshot", "Give one of"),
        (f'{API}\npaging = {{ page = "p", offset = "o" }}', "snapshot", "exactly one of"),
        (f'{API}\npaging = {{ token = "next" }}', "snapshot", "together with parameter"),
        (f'{API}\nrate_limit = "fast"', "snapshot", '"5/second"'),
        (f'{API}\ncursor = {{ column = "at" }}', "changes", "Add parameter"),
        (f'{API}\ntable = "t"', "snapshot", "only with database"),
        (f'{API}\nheaders = {{ "X-Shop:" = "7" }}', "snapshot", "no space, colon or accent"),
        (f'{API}\ncursor = {{ column = "a", parameter = "b", format = "yyyy-MM" }}', "changes", "a pattern"),
        (API, "partition", "Only files come as partitions"),
        ('database = "sqlite:///a.db"', "snapshot", "either table or query"),
        (f'{TABLE}\ncursor = {{ column = "at" }}', "snapshot", "would delete the others"),
        (f'{TABLE}\ncursor = {{ column = "at", overlap = "soon" }}', "changes", '"5 minutes"'),
        (f'{TABLE}\nfull_every = "1 day"', "snapshot", "only to a source with a cursor"),
        ('singer = "tap-shop --all"', "snapshot", "list"),
        ('python = "sources.py"', "snapshot", '"sources.py:orders"'),
    ],
)
def test_a_wrong_setting_is_refused_with_what_to_write(site, settings, delivery, said):
    shape = f'delivery = "{delivery}"\nkey = "id"\ncolumns = {{ id = "text" }}'
    result = site.project(f"[sources.orders]\n{settings}\n{shape}").cli("run")
    assert result.code == 2
    assert said in result.err and "sources.orders" in result.err and "plain-secret" not in result.err


def test_a_certificate_file_that_is_not_there_is_named(tmp_path):
    with pytest.raises(SourceError, match="ssl_ca is not there"):
        mysql.parse_address(f"mysql://loader@shop.example/shop?ssl_ca={tmp_path}/ca.pem")


def test_two_sources_cannot_share_a_slot(site):
    source = (
        'database = "${DB}"\ntable = "t"\ncapture = true\nslot = "shop"\ndelivery = "changes"\nkey = "id"'
    )
    site.project("".join(f'[sources.{name}]\n{source}\ncolumns.id = "text"\n' for name in "ab"))
    assert "a has this slot" in site.cli("run").err
