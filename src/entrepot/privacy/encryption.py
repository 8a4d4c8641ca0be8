"""Encryption at rest, with a key from the environment.

Raw batches use Parquet's own encryption. Backups use Cobblestone, the chunked AES-GCM of c2sp.org.
"""

import hmac
from typing import IO

from entrepot.errors import ProjectError, UsageError
from entrepot.project import Project
from entrepot.secrets import expand_variables

MAGIC = b"entrepot encrypted 1\n"
_SHORTEST = 32
_CHUNK = 1 << 20


def raw_key(project: Project) -> bytes | None:
    """None where the project asks for no encryption."""
    return _key(project, b"raw batches") if project.privacy.encryption_key else None


def encrypt(project: Project, plain: IO[bytes], sealed: IO[bytes]) -> None:
    from cryptography.cobblestone import Cobblestone256Encryptor

    cipher = Cobblestone256Encryptor(_key(project, b"backups"), MAGIC)
    sealed.write(MAGIC)
    while chunk := plain.read(_CHUNK):
        sealed.write(cipher.update(chunk))
    sealed.write(cipher.finalize())


def decrypt(project: Project, sealed: IO[bytes], plain: IO[bytes]) -> None:
    """`sealed` starts with MAGIC. What was written is complete only if this returns."""
    from cryptography.cobblestone import Cobblestone256Decryptor
    from cryptography.exceptions import InvalidTag

    cipher = Cobblestone256Decryptor(_key(project, b"backups"), sealed.read(len(MAGIC)))
    try:
        while chunk := sealed.read(_CHUNK):
            plain.write(cipher.update(chunk))
        plain.write(cipher.finalize())
    except InvalidTag:
        raise UsageError(
            f"The backup is damaged, or {project.privacy.encryption_key} is not the key it was made with."
        ) from None


def _key(project: Project, purpose: bytes) -> bytes:
    setting = project.privacy.encryption_key
    if not setting:
        raise ProjectError('This is encrypted. Write under [privacy]: encryption_key = "${ENTREPOT_KEY}".')
    given = expand_variables(setting).strip()
    if len(given) < _SHORTEST:
        raise ProjectError(
            f"{setting} is too short for a key. It takes {_SHORTEST} random characters or more, not a "
            "password: `openssl rand -base64 32` makes one."
        )
    return hmac.digest(given.encode(), purpose, "sha256")
