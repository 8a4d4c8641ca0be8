"""Builds the profile of a source's live rows, or of one batch."""

from collections.abc import Sequence
from dataclasses import replace

from entrepot.errors import UsageError
from entrepot.ledger import Batch, Ledger
from entrepot.project import Source
from entrepot.quality import history, measures
from entrepot.quality.accuracy import measure_accuracy
from entrepot.quality.columns import describe_column
from entrepot.quality.dataset import Dataset
from entrepot.quality.history import BatchCounts
from entrepot.quality.measures import IS_CONFLICT, CheckedBatch
from entrepot.quality.missing_values import explain_missing_values
from entrepot.quality.report import Profile
from entrepot.staging.raw import RawFile
from entrepot.staging.stage import stage
from entrepot.staging.staged import StagingJob
from entrepot.workspace import Workspace

TREND_LENGTH = 30  # deliveries


def profile_source(workspace: Workspace, ledger: Ledger, source: Source) -> Profile:
    """Profile the source's live rows, with trends over its latest batches."""
    engine, project = ledger.engine, workspace.project
    batches = _sorted_batches(ledger, source)
    loaded = [batch for batch in batches if batch.status == "loaded"]
    if not loaded:
        advice = (
            f"Profile a batch of it, with --batch {batches[-1].batch}."
            if batches
            else "Start with `entrepot run`."
        )
        raise UsageError(f"Nothing of {source.name} has been loaded. {advice}")
    versions = history.download_versions(engine, project, source)
    dataset = history.create_dataset(engine, project, source, versions, "inscribed_to IS NULL")
    counts_by_batch = history.count_by_batch(ledger, dataset, versions, loaded[-TREND_LENGTH:])
    return _build_profile(
        workspace, dataset, "live rows", counts_by_batch, _checked_batches(ledger, batches), loaded
    )


def profile_batch(workspace: Workspace, ledger: Ledger, batch: Batch, raw: RawFile) -> Profile:
    """Profile a batch's good rows, staged under today's settings.

    The trends cover the batches delivered before it, and end with this one.
    """
    engine, project, source = ledger.engine, workspace.project, workspace.project.source(batch.source)
    staged = stage(engine.local, StagingJob(source, raw, batch.delivered_at, batch.kind, batch.part))
    if not staged.rows:
        raise UsageError(f"The rows of {batch.label} cannot be read. {staged.refusal}")
    rows = history.flag_orphans(engine, project, source, staged.rows, "staged_flagged")
    dataset = history.create_dataset(engine, project, source, rows, "NOT _deleted")
    error_counts = engine.local.execute(
        _error_counts_sql(f"(SELECT {batch.batch} AS batch, * FROM {staged.row_errors})")
    ).fetchall()
    this_batch = _with_error_counts(replace(batch, errors=staged.bad, repeated=staged.repeated), error_counts)

    earlier = [
        other for other in _sorted_batches(ledger, source) if _delivery_order(other) < _delivery_order(batch)
    ]
    loaded, counts_by_batch = [other for other in earlier if other.status == "loaded"], []
    if loaded:
        counts_by_batch = history.count_by_batch(
            ledger, dataset, history.download_versions(engine, project, source), loaded[1 - TREND_LENGTH :]
        )
    if (batch_counts := history.count_dataset(dataset, batch)).rows:
        counts_by_batch.append(batch_counts)
    checked = [*_checked_batches(ledger, earlier), *([this_batch] if batch.rows else [])]
    scope = f"good rows of {batch.label}, which is {batch.status}"
    return _build_profile(
        workspace, dataset, scope, counts_by_batch, checked[-TREND_LENGTH:], [*loaded, batch]
    )


def _build_profile(
    workspace: Workspace,
    dataset: Dataset,
    scope: str,
    counts_by_batch: Sequence[BatchCounts],
    checked: Sequence[CheckedBatch],
    delivered: Sequence[Batch],
) -> Profile:
    source, now, columns = dataset.source, workspace.now(), []
    for done, name in enumerate(source.stored_columns):
        workspace.progress.step(f"Profiling {source.name}", done, len(source.stored_columns))
        trend = tuple(
            batch_counts.trend_point(batch_counts.missing[name], batch_counts.rows)
            for batch_counts in counts_by_batch
        )
        invalid = checked[-1].invalid.get(name, 0) if checked else 0
        columns.append(replace(describe_column(dataset, name), completeness_trend=trend, invalid=invalid))
    accuracy, columns = measure_accuracy(workspace, dataset, explain_missing_values(dataset, columns))
    all_measures = (
        measures.measure_completeness(source, columns, counts_by_batch),
        measures.measure_validity(source, checked),
        measures.measure_uniqueness(dataset, checked),
        measures.measure_consistency(dataset, counts_by_batch),
        measures.measure_freshness(source, delivered[-TREND_LENGTH:], now),
        accuracy,
    )
    return Profile(
        source.name,
        scope,
        now.astimezone(workspace.project.zone),
        columns[0].rows,
        all_measures,
        tuple(columns),
    )


def _delivery_order(batch: Batch) -> tuple[object, ...]:
    return batch.delivered_at, batch.batch


def _sorted_batches(ledger: Ledger, source: Source) -> list[Batch]:
    return sorted(ledger.batches(source=source.name), key=_delivery_order)


def _checked_batches(ledger: Ledger, batches: Sequence[Batch]) -> list[CheckedBatch]:
    """Return the latest batches that were checked or rejected, with their counts of row errors.

    Stopped, replaced and discarded batches count too: the loaded ones alone would make the source look better
    than it is.
    """
    checked = [batch for batch in batches if batch.good + batch.errors or batch.status == "rejected"][
        -TREND_LENGTH:
    ]
    listed = ", ".join(str(batch.batch) for batch in checked) or "NULL"
    errors = f"(SELECT * FROM {ledger.table('errors')} WHERE batch IN ({listed}) AND released_by IS NULL)"
    error_counts = ledger.engine.rows(_error_counts_sql(errors))
    return [_with_error_counts(batch, error_counts) for batch in checked]


def _error_counts_sql(table: str) -> str:
    """Return SQL that counts row errors by batch and column. A null column counts the conflicting rows."""
    return f"""
        SELECT batch, "column", count(*) FROM {table} AS f
        WHERE severity = 'error' AND "column" IS NOT NULL GROUP BY batch, "column"
        UNION ALL
        SELECT batch, NULL, count(DISTINCT line) FROM {table} AS f WHERE {IS_CONFLICT} GROUP BY batch"""


def _with_error_counts(batch: Batch, error_counts: Sequence[tuple[int, str | None, int]]) -> CheckedBatch:
    """Pick one batch's counts from the result of `_error_counts_sql`."""
    invalid: dict[str, int] = {}
    conflicting = 0
    for columns, count in (
        (columns, count) for number, columns, count in error_counts if number == batch.batch
    ):
        if columns is None:
            conflicting = count
        for column in columns.split(", ") if columns else ():
            invalid[column] = invalid.get(column, 0) + count
    return CheckedBatch(batch, conflicting, invalid)
