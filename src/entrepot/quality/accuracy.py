"""Measures accuracy, by comparing the rows with a reference sample that is known to be right."""

from collections.abc import Sequence
from dataclasses import replace

from entrepot.errors import ProjectError
from entrepot.privacy.anonymity.rows import read_file
from entrepot.privacy.minimiser import Minimiser
from entrepot.quality.dataset import Dataset
from entrepot.quality.report import ColumnProfile, Measure, meets_threshold
from entrepot.quality.significance import wilson_interval
from entrepot.sql import equal, names, quote
from entrepot.staging.fields import resolve_fields
from entrepot.staging.stage import typed_rows
from entrepot.staging.staged import StagingJob
from entrepot.words import count, percent
from entrepot.workspace import Workspace


def measure_accuracy(
    workspace: Workspace, dataset: Dataset, columns: Sequence[ColumnProfile]
) -> tuple[Measure, list[ColumnProfile]]:
    """Return the accuracy measure, and the column profiles with their own accuracy added.

    An empty cell of the sample is not compared. A value that the sample has and the row lacks counts as
    wrong.
    """
    source, threshold = dataset.source, dataset.source.quality.accuracy
    if not source.quality.reference:
        return Measure("accuracy", None, None, None, "No reference sample is declared."), list(columns)
    compared = _read_sample(workspace, dataset, source.quality.reference)
    key = source.key_columns
    has_row = f"r.{quote(key[0])} NOT NULL"
    counts = [
        f"[count(s.{c}) FILTER ({has_row}), count(*) FILTER (s.{c} = r.{c})]" for c in map(quote, compared)
    ]
    unmatched, *pairs = dataset.local.execute(f"""
        SELECT count(*) FILTER (NOT {has_row}), {", ".join(counts)}
        FROM sampled AS s LEFT JOIN {dataset.table} AS r ON {equal(key, "s", "r")}""").fetchall()[0]
    scores = {
        name: {"compared": checked, "accuracy": correct / checked}
        for name, (checked, correct) in zip(compared, pairs, strict=True)
        if checked
    }
    total, correct = (sum(pair[n] for pair in pairs) for n in (0, 1))
    sentences = []
    if total:
        low, high = wilson_interval(correct, total)
        sentences.append(
            f"{correct:,} of {count(total, 'value')} match the sample; if it was drawn at random, the true "
            f"share is {percent(low)} to {percent(high)} (95% confidence)."
        )
    if unmatched or not total:
        sentences.append(f"{count(unmatched, 'row')} of the sample found no row of the same key.")
    share = correct / total if total else None
    scored = [replace(column, **scores.get(column.column, {})) for column in columns]
    return Measure(
        "accuracy", share, threshold, meets_threshold(share, threshold), " ".join(sentences)
    ), scored


def _read_sample(workspace: Workspace, dataset: Dataset, file: str) -> list[str]:
    """Type the reference sample like a batch, into the local table `sampled`. Return its value columns."""
    source, local = dataset.source, dataset.local
    place = f"sources.{source.name}.quality.reference: {file}"
    hashed = any(column.pseudonymise for column in source.columns.values())
    with workspace.scratch() as scratch:
        raw = read_file(
            local, workspace.folder / file, scratch, Minimiser(workspace, source) if hashed else None
        )
        job = StagingJob(source, raw, workspace.now(), "snapshot")
        found = resolve_fields(job)[1].found
        compared = [column for column in source.value_columns if column in found]
        if not compared or not set(source.key_columns) <= found.keys():
            raise ProjectError(f"{place} needs the key ({', '.join(source.key_columns)}) and another column.")
        columns = [*source.key_columns, *compared]
        local.execute(f"CREATE OR REPLACE TEMP TABLE sampled AS {typed_rows(local, job, columns)}")
        for column in columns:
            expected = "true" if column in source.key_columns else f"trim(raw.{quote(found[column])}) <> ''"
            bad_line = local.execute(f"""
                SELECT min(_line) FROM sampled AS s JOIN {raw.scan(local)} AS raw USING (_line)
                WHERE s.{quote(column)} IS NULL AND {expected}""").fetchall()[0][0]
            if bad_line:
                raise ProjectError(
                    f"{place}, line {bad_line}: {column} cannot be read as its type. Correct it."
                )
    duplicates = (
        f"SELECT max(_line) FROM sampled GROUP BY {names(source.key_columns)} HAVING count(*) > 1 ORDER BY 1"
    )
    if line := local.execute(duplicates).fetchone():
        raise ProjectError(f"{place}, line {line[0]}: an earlier line has the same key. Keep one.")
    return compared
