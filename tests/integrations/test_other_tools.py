import json
import shutil
from pathlib import Path

import pytest
import yaml
from openlineage.client import event_v2 as spec
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from openlineage.client.facet_v2 import schema_dataset as schemas
from openlineage.client.serde import Serde

SHOP = Path(__file__).parents[2] / "examples" / "shop"


def through_the_reference_client(event):
    """Its classes are generated from the schema: they refuse a missing, unknown or malformed field."""
    producer = {"producer": event["producer"]}

    def field(given):
        how = [columns.Transformation(**one) for one in given.get("transformations", [])]
        return columns.InputField(**{**given, "transformations": how or None})

    def output(given):
        traced, typed = (given["facets"][name]["fields"] for name in ("columnLineage", "schema"))
        traced = {
            name: columns.Fields([field(f) for f in one["inputFields"]]) for name, one in traced.items()
        }
        typed = [schemas.SchemaDatasetFacetFields(**one, fields=None) for one in typed]
        facets = {
            "columnLineage": columns.ColumnLineageDatasetFacet(traced, dataset=None, **producer),
            "schema": schemas.SchemaDatasetFacet(typed, **producer),
        }
        return spec.OutputDataset(given["namespace"], given["name"], facets=facets, outputFacets=None)

    built = spec.RunEvent(
        eventType=spec.RunState(event["eventType"]),
        eventTime=event["eventTime"],
        run=spec.Run(**event["run"], facets=None),
        job=spec.Job(**event["job"], facets=None),
        inputs=[spec.InputDataset(**given, facets=None, inputFacets=None) for given in event["inputs"]],
        outputs=list(map(output, event["outputs"])),
        **producer,
    )
    return json.loads(Serde.to_json(built))


@pytest.mark.slow
def test_a_run_emits_openlineage_events_with_column_lineage(site, endpoint, monkeypatch):
    monkeypatch.setenv("LINEAGE_TOKEN", "let-me-in")
    settings = f'[openlineage]\nurl = "{endpoint.url}"\ntoken = "${{LINEAGE_TOKEN}}"\nfile = "events.jsonl"\n'
    site.project((SHOP / "entrepot.toml").read_text() + settings)
    shutil.copytree(SHOP / "inbox", site.folder / "inbox")
    site.run()
    site.run()

    events = endpoint.bodies
    assert events == [json.loads(line) for line in (site.folder / "events.jsonl").read_text().splitlines()]
    assert events == [through_the_reference_client(event) for event in events]
    assert endpoint.headers[0]["Authorization"] == "Bearer let-me-in"
    assert [event["eventType"] for event in events] == ["START", "COMPLETE"] * 7
    fact = next(e for e in events if e["job"]["name"] == "derive.mart.fact_sales")["outputs"][0]
    (origin,) = fact["facets"]["columnLineage"]["fields"]["amount"]["inputFields"]
    assert (origin["name"], origin["field"]) == ("warehouse.history.sales", "amount")


@pytest.mark.slow
def test_dbt_sources_describe_the_marts_as_they_are(site):
    site.project((SHOP / "entrepot.toml").read_text().replace("The catalogue", "a: {{ b }} # c"))
    site.run()
    (source,) = yaml.safe_load(site.cli("dbt-sources").out)["sources"]
    tables = {table["name"]: table for table in source["tables"]}
    assert tables.keys() == {"dim_customer", "dim_product", "dim_date", "fact_sales"}
    for name, table in tables.items():
        stored = site.warehouse.sql(f"SELECT * FROM {source['schema']}.{name}").column_names
        assert [column["name"] for column in table["columns"]] == stored
    assert tables["dim_product"]["description"] == "a: {{ '{' }}{{ '{' }} b }} # c"
    tests = {column["name"]: column.get("data_tests") for column in tables["fact_sales"]["columns"]}
    assert tests["product_sk"][1]["relationships"]["arguments"]["to"] == "source('entrepot', 'dim_product')"


def test_documents_have_lineage_field_by_field(site):
    site.project("""
        openlineage.file = "events.jsonl"
        documents.card = { from = "people", columns = { town = "city" } }
        [sources.people]
        files = "inbox/people.csv"
        delivery = "snapshot"
        key = "id"
        columns = { id = "text", city = "text" }
    """)
    site.load("people.csv", "id,city\n1,Metz\n")
    event = json.loads((site.folder / "events.jsonl").read_text().splitlines()[-1])
    assert event == through_the_reference_client(event)
    (output,) = event["outputs"]
    assert output["name"] == "warehouse.document.card"
    (origin,) = output["facets"]["columnLineage"]["fields"]["town"]["inputFields"]
    assert (origin["name"], origin["field"]) == ("warehouse.history.people", "city")
