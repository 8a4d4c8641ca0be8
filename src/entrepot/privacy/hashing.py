"""Keyed hashes, as SQL for the embedded DuckDB."""

from entrepot.project import Column
from entrepot.staging.keys import hash_key
from entrepot.staging.parsers import normalised_sql

_SHA256_BLOCK_SIZE = 64
_STAND_IN_OFFSET = 10**15  # no real key is this far below zero, yet JSON keeps every digit


def hmac_sql(key: bytes, message: str) -> str:
    """Return SQL for the HMAC-SHA256 of a text, in hexadecimal. It is null if the text is."""
    inner, outer = (
        bytes(byte ^ pad for byte in key.ljust(_SHA256_BLOCK_SIZE, b"\0")).hex() for pad in (0x36, 0x5C)
    )
    return f"sha256(unhex('{outer}') || unhex(sha256(unhex('{inner}') || encode({message}))))"


def token_sql(key: bytes, hash_value: str) -> str:
    """Return SQL for the token of a hash key: the keyed hash under which the journal lists a person."""
    return f"left({hmac_sql(key, f'CAST({hash_value} AS VARCHAR)')}, 32)"


def stand_in_sql(key: bytes, column: Column, value: str) -> str:
    """Return SQL for the stand-in that replaces a personal part of a key, as a key cannot be emptied.

    Equal values get equal stand-ins, so joins still work. A value that is a stand-in already is kept.
    """
    digits = token_sql(key, hash_key([value], [column.type]))
    if column.kind == "integer":
        number = f"-{_STAND_IN_OFFSET} - CAST('0x' || left({digits}, 13) AS BIGINT)"
        return f"CASE WHEN {value} <= -{_STAND_IN_OFFSET} THEN {value} ELSE {number} END"
    new = normalised_sql(column, f"('erased-' || left({digits}, 20))")
    return f"CASE WHEN regexp_full_match({value}, '(?i)0*erased-[0-9a-f]{{20}}') THEN {value} ELSE {new} END"
