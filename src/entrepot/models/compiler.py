"""Compiling the project's models and tests. This needs no warehouse, and reads no rows."""

import re
from contextlib import closing

from sqlglot import exp

from entrepot.engines import Dialect
from entrepot.models import determinism, parsing, qualifying
from entrepot.models.binding import Binder, to_project_type
from entrepot.models.catalog import list_keys, list_relations
from entrepot.models.lineage import trace_columns
from entrepot.models.partitions import plan_groups
from entrepot.models.query import Mistake, Query, describe_place, get_settings
from entrepot.models.translation import Translator
from entrepot.project import Project
from entrepot.project.settings import MAX_NAME_BYTES, suggest_choice


def compile_queries(project: Project, dialect: Dialect) -> list[Query]:
    """Return the models, then the tests. One that has a mistake gets an `error`, and stops no other."""
    with closing(Binder()) as binder:
        compiler = _Compiler(project, dialect, binder)
        for query in compiler.queries.values():
            compiler.compile(query)
    return list(compiler.queries.values())


class _Compiler:
    def __init__(self, project: Project, dialect: Dialect, binder: Binder) -> None:
        self.project, self.dialect, self.binder = project, dialect, binder
        self.catalog = list_relations(project)
        self.keys = list_keys(project)
        queries = [*(Query("model", n) for n in project.models), *(Query("test", n) for n in project.tests)]
        self.queries = {query.label: query for query in queries}
        self.labels = [*self.catalog, *(f"mart.{name}" for name in project.models)]
        self._open: list[str] = []  # the models being compiled, to detect a cycle

    def compile(self, query: Query) -> None:
        """Fill in a query, after the models that it reads."""
        if query.select or query.error:
            return
        self._open.append(query.label)
        try:
            self._fill_in(query)
        except Mistake as mistake:
            query.error = f"{describe_place(self.project, query, mistake.line)}: {mistake}"
        except Exception as error:  # no SQL may end in a traceback, which would also block an erasure
            problem = (
                f"Entrepot cannot analyse it ({type(error).__name__}). Split it, or write it another way."
            )
            query.error = f"{describe_place(self.project, query)}: {problem}"
        self._open.pop()

    def _fill_in(self, query: Query) -> None:
        sql = get_settings(self.project, query).text
        if sql is None:
            raise Mistake("The file cannot be read. Check its path, and that it is UTF-8 text.")
        tree = parsing.parse(sql)
        query.reads = {label: [] for label in parsing.list_inputs(tree, self.labels)}
        for label in query.reads:
            if error := self._prepare_input(label):
                query.error = error
                return
        inputs = {label: self.catalog[label] for label in query.reads}
        columns = self._name_columns(query, self.binder.describe(sql), tree)
        parsing.normalise_calls(tree)
        determinism.refuse_unrepeatable(tree, self.binder)
        schema = qualifying.build_schema(inputs)
        tree = qualifying.qualify_query(tree, schema)
        determinism.break_ties(tree)
        tree = qualifying.cast_outputs(tree, columns)
        query.reads = {label: qualifying.list_read_columns(tree, label, inputs[label]) for label in inputs}
        query.columns = columns
        trace_columns(query, tree)
        translator = Translator(query, schema, self.dialect)
        query.select = translator.translate(tree)
        plan_groups(query, tree, translator, self.binder, self.keys)
        self.keys.setdefault(query.label, query.groups)
        self.catalog[query.label] = columns

    def _prepare_input(self, label: str) -> str | None:
        """Make an input known to the binder. If it is a model with a mistake, return that."""
        if label in self._open:
            cycle = " reads ".join([*self._open[self._open.index(label) :], label])
            raise Mistake(f"It needs its own result: {cycle}. Break the cycle.")
        if model := self.queries.get(label):
            self.compile(model)
            if model.error:
                return model.error
        self.binder.declare(label, self.catalog[label])
        return None

    def _name_columns(
        self, query: Query, described: list[tuple[str, str]], tree: exp.Query
    ) -> dict[str, str]:
        """Return the names and types of a query's columns."""
        settings = self.project.models[query.name] if query.kind == "model" else None
        declared, columns = settings.types if settings else {}, dict[str, str]()
        for number, (name, duckdb_type) in enumerate(described):
            output = None if tree.is_star else tree.selects[min(number, len(tree.selects) - 1)]
            line = parsing.find_line(output) if output else None
            if name.lower() in map(str.lower, columns):
                raise Mistake(f"Two columns are named {name}. Leave one out, or rename it with AS.", line)
            if not re.fullmatch(r"[^\W\d_]\w*", name) or len(name.encode()) > MAX_NAME_BYTES:
                if settings:
                    raise Mistake(f"Give the column {name} a plain name, with AS.", line)
                name = f"column_{number + 1}"
            kind = declared.get(name) or to_project_type(duckdb_type) or (None if settings else "text")
            if not kind:
                problem = f"A table cannot hold {name}, of the type {duckdb_type}. Cast it, such as to TEXT."
                raise Mistake(problem, line)
            columns[name] = kind
        for name in settings.columns if settings else ():
            if name not in columns:
                raise Mistake(
                    f"It gives no column {name}, which is declared. {suggest_choice(name, columns)}"
                )
        return columns
