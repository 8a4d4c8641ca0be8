"""Builds OpenLineage events with column lineage: a job for each source, mart table and document set."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from entrepot.marts.lineage import Origin, trace_lineage
from entrepot.models.plan import make_plan
from entrepot.project import Source
from entrepot.project.documents import DocumentSet
from entrepot.secrets import expand_variables
from entrepot.workspace import Workspace

Json = dict[str, Any]
_SPEC = "https://openlineage.io/spec"


class EventBuilder:
    """Builds the OpenLineage events of a project's runs."""

    def __init__(self, workspace: Workspace, namespace: str) -> None:
        self.project, self.namespace = workspace.project, namespace
        self.producer = f"urn:entrepot:{version('entrepot')}"
        self.warehouse, self.database = _warehouse_identity(workspace)

    def build_load_events(
        self, source: Source, start: datetime, end: datetime, *, failed: bool
    ) -> Iterator[Json]:
        """Return the start and end events of loading one source."""
        delivered = {"namespace": self.namespace, "name": source.name}
        columns = {name: column.type for name, column in source.stored_columns.items()}
        fields = {name: [{**delivered, "field": name}] for name in columns}
        output = self._output_dataset(self._dataset(f"history.{source.name}"), columns, fields)
        return self._run_events(f"load.{source.name}", [delivered], output, start, end, failed)

    def build_output_events(self, relations: Iterable[str], start: datetime, end: datetime) -> Iterator[Json]:
        """Yield the start and end events of each mart table and document set among `relations`."""
        tables = {f"mart.{t.relation}": t.columns for t in self.project.dimension_tables.values()}
        tables |= {f"mart.{t.relation}": t.columns for t in self.project.fact_tables.values()}
        plan = make_plan(self.project)
        tables |= {label: model.columns for label, model in plan.models.items()}
        datasets = {relation: self._dataset(relation) for relation in tables}
        for documents in self.project.document_sets.values():
            tables[documents.label] = {name: path.type for name, _, path in documents.fields()}
            datasets[documents.label] = self._documents_dataset(documents)
        all_lineage = trace_lineage(self.project, plan)
        for relation in filter(tables.__contains__, relations):
            own_lineage = [entry for entry in all_lineage if entry.relation == relation]
            fields = {
                entry.column: [
                    *(
                        self._input_field(
                            origin,
                            "DIRECT",
                            "IDENTITY" if entry.copied and not entry.computed else "TRANSFORMATION",
                        )
                        for origin in entry.sources
                    ),
                    *(self._input_field(origin, "INDIRECT", "JOIN") for origin in entry.through),
                ]
                for entry in own_lineage
            }
            sources_read = dict.fromkeys(
                source for entry in own_lineage for source, _ in (*entry.sources, *entry.through)
            )
            inputs = [self._dataset(f"history.{source}") for source in sources_read]
            if model := plan.models.get(relation):
                inputs += [self._dataset(read) for read in model.reads if read.startswith("mart.")]
            else:
                inputs += [
                    self._dataset(read) for read in plan.inputs.get(relation, ()) if read in plan.models
                ]
            output = self._output_dataset(datasets[relation], tables[relation], fields)
            yield from self._run_events(f"derive.{relation}", inputs, output, start, end, failed=False)

    def _dataset(self, relation: str) -> Json:
        return {"namespace": self.warehouse, "name": f"{self.database}.{self.project.prefix}{relation}"}

    def _documents_dataset(self, documents: DocumentSet) -> Json:
        if documents.in_redis:  # identified by name only, as the Redis URL may hold a password
            return {"namespace": self.namespace, "name": documents.label}
        return self._dataset(documents.label)

    def _input_field(self, origin: Origin, kind: str, subtype: str) -> Json:
        source, column = origin
        transformations = [{"type": kind, "subtype": subtype}]
        return {**self._dataset(f"history.{source}"), "field": column, "transformations": transformations}

    def _output_dataset(
        self, dataset: Json, columns: Mapping[str, str], fields: Mapping[str, list[Json]]
    ) -> Json:
        """Return the dataset with its schema and column lineage facets."""

        def facet(name: str, spec_version: str, content: object) -> Json:
            url = f"{_SPEC}/facets/{spec_version}/{name}.json#/$defs/{name}"
            return {"_producer": self.producer, "_schemaURL": url, "fields": content}

        typed = [{"name": name, "type": kind} for name, kind in columns.items()]
        column_lineage = {name: {"inputFields": inputs} for name, inputs in fields.items()}
        facets = {
            "schema": facet("SchemaDatasetFacet", "1-2-0", typed),
            "columnLineage": facet("ColumnLineageDatasetFacet", "1-2-0", column_lineage),
        }
        return {**dataset, "facets": facets}

    def _run_events(
        self, job: str, inputs: list[Json], output: Json, start: datetime, end: datetime, failed: bool
    ) -> Iterator[Json]:
        run = {"runId": str(uuid4())}
        for kind, time in (("START", start), ("FAIL" if failed else "COMPLETE", end)):
            yield {
                "eventType": kind,
                "eventTime": time.isoformat(),
                "producer": self.producer,
                "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
                "run": run,
                "job": {"namespace": self.namespace, "name": job},
                "inputs": inputs,
                "outputs": [output],
            }


def _warehouse_identity(workspace: Workspace) -> tuple[str, str]:
    """Return the warehouse's namespace and database.

    They are named as other OpenLineage producers name them, so that the lineage graphs join up.
    """
    address = expand_variables(workspace.project.warehouse, secret=False)
    if "://" not in address:
        file = workspace.folder / address
        return f"duckdb://{file}", file.stem
    url = urlsplit(address)
    if url.scheme == "sc":
        return f"spark://{url.hostname}:{url.port or 15002}", workspace.project.catalog or "spark_catalog"
    return f"postgres://{url.hostname}:{url.port or 5432}", url.path.lstrip("/")
