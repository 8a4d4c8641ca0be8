"""Drops and pseudonymises columns before a raw batch is written, so that their values are never stored."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import TEXT, Rows
from entrepot.extract.files.headers import matches_any, normalise_header
from entrepot.privacy.hashing import hmac_sql
from entrepot.privacy.journal import Journal
from entrepot.project import Source
from entrepot.staging.fields import Field, with_source_formats
from entrepot.staging.headers import match_headers
from entrepot.staging.parsers import cleaned_sql, normalised_sql
from entrepot.staging.raw import RawFile, write_raw
from entrepot.staging.rows import HEADER_CELLS, HEADER_PADDING
from entrepot.workspace import Workspace


class Minimiser:
    """Applies a source's `drop` and `pseudonymise` settings to delivered rows."""

    def __init__(self, workspace: Workspace, source: Source, already_hashed: Iterable[str] = ()) -> None:
        """`already_hashed` lists the headers whose values are pseudonyms already."""
        self.source, self.already_hashed = source, frozenset(already_hashed)
        self.hashed = set(already_hashed)
        self.columns = [name for name, column in source.columns.items() if column.pseudonymise]
        journal = Journal(workspace)
        # Only a dry run gets here before the journal exists. It stores nothing, so any key will do.
        self.key = journal.derive_key("pseudonyms") if self.columns and journal.content else os.urandom(32)

    def minimise(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the chunks with dropped columns and malformed text emptied, and with pseudonyms put in."""
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as local:
            for chunk in chunks:
                yield self._minimise_chunk(local, chunk)

    def extend_metadata(self, about: Mapping[str, Any]) -> dict[str, Any]:
        """Return a raw file's metadata with the list of pseudonymised headers, so that none is hashed twice.

        Call it after all rows have passed through `minimise`.
        """
        return {**about, "pseudonymised": sorted(self.hashed)}

    def rewrite(self, raw: RawFile, key: bytes | None, path: Path) -> None:
        """Minimise a raw file into `path`, which may be its own. Encrypt it if there is a `key`."""
        write_raw(path, self.minimise(raw.chunks()), lambda: self.extend_metadata(raw.about), key)

    def _minimise_chunk(self, local: duckdb.DuckDBPyConnection, chunk: Rows) -> Rows:
        source, headers, size = self.source, chunk.values.schema.names, len(chunk.lines)
        shape = RawFile(
            Path(),
            {str(position): header for position, header in enumerate(headers)},
            tuple(chunk.marks),
            0,
            {},
        )
        matching = match_headers(source, shape)
        declared = {int(position): name for name, position in matching.found.items()}
        if not declared:  # its first row of values may have been taken for the header
            headers = [""] * len(headers)
        # A column to pseudonymise may be there under another header, so undeclared ones are then emptied.
        headers_in_doubt = (
            not declared or matching.ambiguous or any(name not in matching.found for name in self.columns)
        )
        arrays, is_header = [], _find_repeated_headers(chunk.values, list(map(int, matching.found.values())))
        for position, (header, values) in enumerate(zip(headers, chunk.values.columns, strict=True)):
            name = declared.get(position)
            if name in self.columns:
                self.hashed.add(header)
                if header not in self.already_hashed:  # staging knows a repeated header by its text
                    values = pc.if_else(is_header, header, self._pseudonymise(local, name, values))
            elif (
                name is None
                and not _is_control_column(source, header)
                and (headers_in_doubt or matches_any(header, source.drop))
            ):
                values = pa.nulls(size, pa.string())
            arrays.append(values)
        marks = {**chunk.marks, **({TEXT: pa.nulls(size, pa.string())} if TEXT in chunk.marks else {})}
        return Rows(
            pa.RecordBatch.from_arrays(arrays, headers) if arrays else chunk.values, chunk.lines, marks
        )

    def pseudonym(self, name: str, value: str) -> str:
        """Return SQL for what column `name` stores for the text `value`: its pseudonym, or itself."""
        if name not in self.columns:
            return value
        column = with_source_formats(self.source, self.source.columns[name])
        normalised = normalised_sql(column, cleaned_sql(Field(name, name, column, value)))
        return f"left({hmac_sql(self.key, normalised)}, 32)"

    def _pseudonymise(self, local: duckdb.DuckDBPyConnection, name: str, values: pa.Array) -> pa.Array:
        local.register("delivered", pa.table({"given": values}))
        pseudonym = self.pseudonym(name, "given")
        if self.source.partial_updates:  # a blank or a `missing` mark stays, as it may clear the value
            pseudonym = f"coalesce({pseudonym}, given)"
        hashed = local.sql(f"SELECT {pseudonym} FROM delivered").to_arrow_table()
        return hashed.column(0).combine_chunks()


def _find_repeated_headers(values: pa.RecordBatch, declared: list[int]) -> pa.Array:
    """Return a mask of the rows that repeat the header, as staging would find them."""
    named = [(n, header) for n in declared if (header := values.schema.names[n].strip())][:HEADER_CELLS]
    same = (pc.equal(pc.utf8_trim(values.column(n), HEADER_PADDING), header) for n, header in named)
    return reduce(pc.and_, same, pa.repeat(bool(named), len(values))).fill_null(False)


def _is_control_column(source: Source, header: str) -> bool:
    """True for a column that controls the load, such as the inscription time or the deletion flag."""
    return normalise_header(header) in map(normalise_header, source.control_columns)
