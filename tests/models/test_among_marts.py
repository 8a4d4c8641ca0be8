"""A model takes part in everything that other marts do."""

import json

import duckdb
import pytest
from kit import Site

from entrepot.models.store import StoredModel

pytestmark = pytest.mark.slow

MODELS = '''
[models.spent]
description = "What each customer has spent."
file = "sql/spent.sql"
key = "customer_id"
columns = { customer_id = "text", label = { type = "text", description = "For letters." }, total = "integer" }

[dimensions.spender]
from = "spent"
overwrite = ["label", "total"]

[models.mean]
sql = """
SELECT city, avg(amount) / 3 AS mean
FROM latest.sales JOIN latest.customers USING (customer_id) GROUP BY 1"""
'''
SPENT = """
SELECT customer_id, upper(max(name)) AS label, sum(amount) AS total
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk) GROUP BY ALL"""
SPENDERS = "SELECT spender_sk, label, total FROM mart.dim_spender WHERE member = 'known' ORDER BY label"


@pytest.fixture
def shop(shop):
    (shop.folder / "sql").mkdir()
    (shop.folder / "sql" / "spent.sql").write_text(SPENT)
    return shop.declare(MODELS)


def test_lineage_the_diagram_dbt_and_the_register_follow_columns_through_models(shop):
    traced = {tuple(row.values())[:5] for row in shop.warehouse.lineage().to_pylist()}
    assert {row[2:] for row in traced if row[:2] == ("mart.dim_spender", "label") and row[4] == "value"} == {
        ("customers", "name", "value")
    }
    assert ("mart.mean", "mean", "sales", "amount", "value") in traced
    assert ("mart.mean", "mean", "sales", "customer_id", "path") in traced
    assert '"mart.fact_sales" }o..o{ "mart.spent"' in shop.warehouse.diagram()
    assert '"mart.spent" }o..o{ "mart.dim_spender"' in shop.warehouse.diagram()
    assert "For letters." in shop.warehouse.dbt_sources()
    shop.run()
    assert "mart.spent.label" in shop.cli("register").out


def test_openlineage_has_a_job_for_each_model(shop):
    shop.declare(MODELS + '[openlineage]\nfile = "events.jsonl"').run()
    events = map(json.loads, (shop.folder / "events.jsonl").read_text().splitlines())
    event = next(event for event in events if event["job"]["name"] == "derive.mart.spent")
    assert "mart.fact_sales" in [dataset["name"].partition(".")[2] for dataset in event["inputs"]]
    read = event["outputs"][0]["facets"]["columnLineage"]["fields"]["total"]["inputFields"][0]
    assert (read["field"], read["transformations"][0]["subtype"]) == ("amount", "TRANSFORMATION")


def test_an_export_shows_models_as_they_were_known(shop):
    then = shop.run().batches[-1].loaded_at
    before = shop.rows(SPENDERS)
    shop.sell("02-11", "1,C2,2026-01-05,11")
    shop.run()
    shop.warehouse.export(shop.folder / "then.duckdb", known_at=then)
    with duckdb.connect(shop.folder / "then.duckdb") as copy:
        assert copy.sql(SPENDERS).fetchall() == before != shop.rows(SPENDERS)
        assert copy.sql("SELECT total FROM mart.spent ORDER BY 1").fetchall() == [(15,), (20,)]


def test_a_restricted_person_leaves_the_models_and_returns_with_their_surrogate_key(shop):
    shop.run()
    before = shop.rows(SPENDERS)
    shop.cli("restrict", "customers", "C1")
    shop.sell("02-11", "4,C1,2026-01-05,0", "5,C2,2026-01-05,0")
    shop.run()
    assert shop.rows(SPENDERS) == before[1:]
    assert shop.rows("SELECT * FROM mart.spent ORDER BY total") == [(None, None, 15), ("C2", "BERTRAND", 20)]
    assert shop.rows("SELECT city FROM mart.mean") == [("Nancy",)]
    assert shop.is_sound()
    shop.cli("restrict", "customers", "C1", "--lift")
    assert shop.rows(SPENDERS) == before


def test_an_erasure_removes_the_key_that_a_restriction_had_kept(shop):
    shop.run()
    for who in ("C1", "C2"):
        shop.cli("restrict", "customers", who)
    shop.cli("erase", "customers", "C1", "--yes")
    assert shop.rows("SELECT _k1 FROM audit.keys_spender") == [("C2",)]


def test_a_data_mart_with_a_purpose_has_models_without_those_who_object(shop):
    shop.declare(MODELS + '[marts.mail]\npurpose = "ads"\nmodels = ["spent", "mean"]\ndimensions = "spender"')
    shop.edit("subject = true", 'subject = true\npurpose = "ads"')
    shop.run()
    assert shop.cli("object", "customers", "C1", "--purpose", "ads").code == 0
    shop.sell("02-11", "4,C2,2026-01-05,1")
    shop.run()
    assert shop.rows("SELECT label, total FROM mart_mail.spent ORDER BY 2") == [(None, 15), ("BERTRAND", 21)]
    assert shop.rows(SPENDERS.replace("mart.", "mart_mail.")) == shop.rows(SPENDERS)[1:]
    assert shop.is_sound()


def test_a_backup_brings_back_the_sql_files(shop, tmp_path):
    shop.run()
    new, before = Site(tmp_path / "new"), shop.rows(SPENDERS)
    assert (
        new.cli("restore", shop.warehouse.backup(tmp_path / "backup"), "--without-journal", "--yes").code == 0
    )
    assert (new.folder / "sql" / "spent.sql").read_text() == SPENT
    assert new.rows(SPENDERS) == before
    assert new.cli("verify").code == 0


def test_verify_finds_a_wrong_row_and_passes_over_the_last_digits_of_a_float(shop):
    shop.run()
    for factor, is_sound in (("1.000000000001", True), ("1.000001", False)):
        with shop.warehouse.workspace.connect("write") as engine:
            engine.execute(f"UPDATE mart.mean SET mean = mean * {factor} WHERE city = 'Metz'")
        assert shop.is_sound() == is_sound
    shop.warehouse.rebuild()
    assert shop.is_sound()


def test_a_run_that_dies_between_two_models_loses_no_change(shop, monkeypatch):
    shop.run()
    shop.sell("02-11", "1,C2,2026-01-05,11")
    refresh = StoredModel.refresh
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def die(self, scope):
            refresh(self, scope)
            raise KeyboardInterrupt

        patch.setattr(StoredModel, "refresh", die)
        shop.run()
    shop.run()
    assert [row[1:] for row in shop.rows(SPENDERS)] == [("ADALIND", 5), ("BERTRAND", 31)]
    assert shop.is_sound()


def test_an_update_that_fails_on_rows_that_a_rebuild_never_meets_gives_way_to_the_rebuild(shop):
    """The old row of C3 is only ever paired with its new sale while the touched groups are looked for."""
    sql = "SELECT city::INT AS zip, count(*) AS n FROM latest.sales JOIN latest.customers USING (customer_id)"
    shop.declare(f'[models.zips]\nsql = "{sql} GROUP BY 1"')
    shop.deliver("customers_2026-01-01.csv", "customer_id,name,city\nC1,A,57\nC2,B,54\nC3,C,unknown")
    shop.run()
    shop.deliver("customers_2026-01-02.csv", "customer_id,name,city\nC1,A,57\nC2,B,54\nC3,C,54")
    shop.sell("02-11", "4,C3,2026-01-05,1")
    shop.run()
    assert shop.rows("SELECT * FROM mart.zips ORDER BY 1") == [(54, 2), (57, 2)]
