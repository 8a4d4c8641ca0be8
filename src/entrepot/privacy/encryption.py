"""Encryption at rest, with a key from the environment.

Raw batches use Parquet's own encryption. Backups use Cobblestone, the chunked AES-GCM of c2sp.org.
"""

import hmac
from typing import IO

from entrepot.errors import ProjectError, UsageError
from entrepot.project import Project
from entrepot.secrets import expand_variables

MAGIC = b"entrepot encrypted 1\n"
_MIN_KEY_LENGTH = 32
_CHUNK_SIZE = 1 << 20


def raw_key(project: Project) -> bytes | None:
    """Return the key that encrypts raw batches, or None if the project asks for no encryption."""
    return _derive_key(project, b"raw batches") if project.privacy.encryption_key else None


def encrypt(project: Project, plain: IO[bytes], encrypted: IO[bytes]) -> None:
    """Write MAGIC and then the encrypted form of a backup."""
    from cryptography.cobblestone import Cobblestone256Encryptor

    cipher = Cobblestone256Encryptor(_derive_key(project, b"backups"), MAGIC)
    encrypted.write(MAGIC)
    while chunk := plain.read(_CHUNK_SIZE):
        encrypted.write(cipher.update(chunk))
    encrypted.write(cipher.finalize())


def decrypt(project: Project, encrypted: IO[bytes], plain: IO[bytes]) -> None:
    """Decrypt a backup, which starts with MAGIC. If this raises, what it wrote to `plain` is incomplete."""
    from cryptography.cobblestone import Cobblestone256Decryptor
    from cryptography.exceptions import InvalidTag

    cipher = Cobblestone256Decryptor(_derive_key(project, b"backups"), encrypted.read(len(MAGIC)))
    try:
        while chunk := encrypted.read(_CHUNK_SIZE):
            plain.write(cipher.update(chunk))
        plain.write(cipher.finalize())
    except InvalidTag:
        raise UsageError(
            f"The backup is damaged, or {project.privacy.encryption_key} is not the key it was made with."
        ) from None


def _derive_key(project: Project, purpose: bytes) -> bytes:
    """Return a key for one purpose, derived from the project's `encryption_key`."""
    setting = project.privacy.encryption_key
    if not setting:
        raise ProjectError('This is encrypted. Write under [privacy]: encryption_key = "${ENTREPOT_KEY}".')
    given = expand_variables(setting).strip()
    if len(given) < _MIN_KEY_LENGTH:
        raise ProjectError(
            f"{setting} is too short for a key. It takes {_MIN_KEY_LENGTH} random characters or more, not a "
            "password: `openssl rand -base64 32` makes one."
        )
    return hmac.digest(given.encode(), purpose, "sha256")
