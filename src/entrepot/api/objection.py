"""The operation for a person's objection to a purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from entrepot.api.operations import Operations

if TYPE_CHECKING:
    from entrepot.privacy.keys import Key
    from entrepot.privacy.objection import Objection


class Objections(Operations):
    def object(self, source: str, *keys: Key, purpose: str, lift: bool = False) -> Objection:
        """Leave people out of the data marts, documents and releases that serve a purpose (GDPR Article 21).

        With `lift`, end their objection.
        """
        from entrepot.commands.objection import object_to_purpose

        return object_to_purpose(self.workspace, source, keys, purpose, lift=lift)
