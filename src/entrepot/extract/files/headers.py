"""Normalisation of headers, so that `Unit Price` and `unit_price` compare equal."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

# These symbols and currency signs are kept: `% Ins` differs from `Ins`, and `Price $` from `Price €`.
_KEPT_SYMBOLS = frozenset("%‰#")
_TO_ASCII = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"})


@lru_cache(maxsize=4096)
def normalise_header(header: str) -> str:
    """Return a header without its case, accents, spaces and punctuation. Only a blank header gives ""."""
    kept: list[str] = []
    for character in unicodedata.normalize("NFKD", header).casefold().translate(_TO_ASCII):
        category = unicodedata.category(character)
        if category[0] in "LN" or category == "Sc" or character in _KEPT_SYMBOLS:
            kept.append(character)
        elif category[0] == "M" and kept and not _has_optional_accents(kept[-1]):
            kept.append(character)  # in Indic scripts, Thai and kana, a combining mark changes the word
    return "".join(kept) or "".join(header.split())


def find_rivalries(headers: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """Return, by column, those of its normalised names that another column asks for in another spelling.

    `headers` has each column's declared headers. With `ship.cost` and `ship_cost`, both have `shipcost`.
    """
    spellings: dict[str, set[str]] = {}
    for name, given in headers.items():
        for header in given or [name]:
            spellings.setdefault(normalise_header(header), set()).add(header)
    return {
        name: {
            form
            for form in map(normalise_header, (name, *given))
            if spellings.get(form, set()).difference(given or [name])
        }
        for name, given in headers.items()
    }


def matches_any(header: str, patterns: Iterable[str]) -> bool:
    """True if the header, once normalised, matches one of the patterns. `*` is a wildcard."""
    return any(
        fnmatchcase(normalise_header(header), "*".join(map(normalise_header, pattern.split("*"))))
        for pattern in patterns
    )


def _has_optional_accents(letter: str) -> bool:
    """True for Latin, Greek, Cyrillic, Hebrew and Arabic, which are also written without their marks."""
    return letter < "\u0700"
