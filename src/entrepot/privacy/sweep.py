"""The part of an erasure that goes by values and names, where `erasure_plan` goes by keys."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from entrepot.ledger import Batch
from entrepot.privacy import file_names, own_rows, positions, shared_files
from entrepot.privacy.distinctive import find_personal_values
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.mentions import has_free_names
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.value_hashes import IDENTITIES, ValueHashes
from entrepot.project import Project
from entrepot.session import Session
from entrepot.staging.raw import write_raw


def _may_be_named_later(project: Project) -> bool:
    """True if a later file could name an erased person in its name, or in a column that is not personal."""
    about_people = (name for name, scope in project.erasure_scopes.items() if not scope.person)
    return any(map(has_free_names, project.sources.values())) or any(
        own_rows.list_clearable_columns(project, project.sources[name]) for name in about_people
    )


class Sweep:
    """What must go besides the rows of a plan. Building it extends the plan, and changes no stored data.

    It looks at all that is stored or, if they are given, only at the `arriving` batches and their files.
    """

    def __init__(
        self,
        session: Session,
        plan: ErasurePlan,
        arriving: tuple[Sequence[Batch], Sequence[RawBatchFile]] | None = None,
    ) -> None:
        self.session, self.plan, self.hashes = session, plan, ValueHashes(plan.search)
        self.batches, self.files = arriving or (session.ledger.batches(), plan.files)
        found = None if arriving else find_personal_values(plan)
        self.values = found.distinctive if found and found.distinctive else None
        self.confidential = found.confidential if found and found.confidential else None
        if found and plan.search.is_for_good and _may_be_named_later(plan.project):
            self.hashes.add(IDENTITIES, found.identities.list_phrases())
        if self.values:
            own_rows.learn_columns(plan, self.values, self.hashes)
            positions.learn_positions(session, self.values, self.hashes)
        self.cleared = own_rows.extend_plan(plan, self.hashes)
        self.shared_lines = shared_files.find_shared_lines(plan, self.files, self.values, self.hashes)
        self.renames = file_names.find_renames(plan, self.files, self.batches, self.values, self.hashes)
        self.positions = [] if arriving else positions.find_positions(session, plan.search, self.hashes)

    def rewrite_files(self) -> list[RawBatchFile]:
        """Apply the plan and the sweep to the raw files. Return all the files, as they are afterwards."""
        self.hashes.save()  # first: once some files are clean, the values might not be found again
        rewritten, files = {file.raw.path: file for file in self.plan.rewrite_files()}, []
        for file in (rewritten.get(file.raw.path, file) for file in self.files):
            raw, about = file.raw, self.renames.rename_metadata(file)
            lines = self.shared_lines.get(raw.path)
            if lines or about != raw.about:
                chunks = shared_files.clear_lines(file, lines) if lines else raw.chunks()
                raw = write_raw(raw.path, chunks, partial(dict, about), raw.key)
            files.append(replace(file, raw=raw))
        return files

    def rewrite_warehouse(self) -> bool:
        """Apply the sweep to the warehouse, after the plan and in its transaction. True if it had to."""
        session = self.session
        positions.reset_positions(session, self.positions)
        return file_names.rename_in_warehouse(session.ledger, session.project, self.renames) or bool(
            self.positions
        )
