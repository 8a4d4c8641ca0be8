"""Choosing how many rows of a Parquet file to decode at once.

A file stores a repeated text once, in a dictionary. So its own sizes say little about the decoded rows.
"""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from entrepot.extract.files import limits

_WORST_CASE = 4  # chunks, if every value is the longest of its dictionary


def count_batch_rows(stream: BinaryIO, metadata: pq.FileMetaData) -> Iterator[int]:
    """Yield, for each row group, how many of its rows fit in a chunk."""
    schema = metadata.schema
    texts = [n for n in range(metadata.num_columns) if schema.column(n).physical_type == "BYTE_ARRAY"]
    undecoded = pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=texts, buffer_size=limits.MIB, pre_buffer=False
    )
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        rows, longest_row = max(1, group.num_rows), 1
        for column in filter(lambda column: column.has_dictionary_page, map(group.column, texts)):
            longest = _measure_longest_entry(undecoded, number, column.path_in_schema)
            longest_row += longest * column.num_values // rows
        stored_row = max(1, group.total_byte_size // rows, 8 * metadata.num_columns)
        yield max(
            1,
            min(
                limits.CHUNK_ROWS,
                limits.CHUNK_BYTES // stored_row,
                _WORST_CASE * limits.CHUNK_BYTES // longest_row,
            ),
        )


def _measure_longest_entry(file: pq.ParquetFile, group: int, path: str) -> int:
    """Return the length of the longest entry in a column's dictionary, which comes with its first value."""
    for batch in file.iter_batches(16, row_groups=[group], columns=[path], use_threads=False):
        entries = [dictionary for array in batch.columns for dictionary in _find_dictionaries(array)]
        if any(map(len, entries)) or not entries:
            return max((pc.max(pc.binary_length(found)).as_py() or 0 for found in entries), default=0)
    return 0


def _find_dictionaries(array: pa.Array) -> Iterator[pa.Array]:
    if isinstance(array, pa.DictionaryArray):
        yield array.dictionary
    elif isinstance(array, pa.StructArray):
        for field in array.flatten():
            yield from _find_dictionaries(field)
    elif hasattr(array, "values"):  # a list or a map
        yield from _find_dictionaries(array.values)
