"""Operations that read one document by its key."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from entrepot.api.operations import Operations
from entrepot.commands.sessions import open_for_read
from entrepot.errors import UsageError
from entrepot.privacy.log import log_request
from entrepot.project.settings import suggest_choice


class Documents(Operations):
    def document(self, name: str, key: object) -> dict[str, Any]:
        """Return one document, with a `Decimal` for each number that has a fraction.

        `key` is one value, or a sequence for a composite key.
        """
        document: dict[str, Any] = json.loads(self.document_text(name, key), parse_float=Decimal)
        return document

    def document_text(self, name: str, key: object) -> str:
        """Return one document as JSON, exactly as it is stored."""
        from entrepot.documents.lookup import read_document

        sets = self.project.document_sets
        if name not in sets:
            raise UsageError(f'There are no documents "{name}". {suggest_choice(name, sets)}')
        parts = key if isinstance(key, Sequence) and not isinstance(key, str) else [key]
        with open_for_read(self.workspace) as session:
            text = read_document(session.ledger, self.project, sets[name], list(map(str, parts)))
        log_request(self.workspace, "document", name)
        return text
