"""Lists the usual ways of writing a name or a number, so that a search for one of them finds them all."""

import re
from contextlib import suppress

LONG_NUMBER = r"[a-z]{0,2}\d\d[a-z]{0,4}\d{7}\w*"  # an IBAN, or the number of a card or a telephone
_MAX_NAME_WORDS = 5
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


def list_spellings(value: str, *, is_name: bool) -> set[str]:
    """Return a value and its other spellings. Letter case, accents and punctuation are left to the search."""
    value = value.strip().lower()
    if "@" in value:
        return {value}
    if re.fullmatch(LONG_NUMBER, _join(value)):
        return {spelling for number in _list_dialling_forms(value) for spelling in _regroup(number)}
    if is_name:
        return {spelling for name in (value, value.translate(_UMLAUTS)) for spelling in _reorder(name)}
    return {value}


def _join(value: str) -> str:
    return re.sub(r"[\W_]", "", value)


def _reorder(name: str) -> set[str]:
    """Return "zelda quorn" also with the surname first, and both in one piece, as in a file's name."""
    words = re.findall(r"[^\s,]+", name)
    if not 1 < len(words) <= _MAX_NAME_WORDS:
        return {name}
    orders = (words, words[-1:] + words[:-1], words[1:] + words[:1])
    return {space.join(order) for order in orders for space in (" ", "")}


def _regroup(number: str) -> set[str]:
    """Return a number as it is, in one piece, and in groups of two and of four."""
    joined = _join(number)
    return {number, joined, *(" ".join(re.findall(f".{{1,{size}}}", joined)) for size in (2, 4))}


def _list_dialling_forms(number: str) -> set[str]:
    """Return "+44 7911 123456" also as "07911 123456", and that also as it stands after a country code."""
    forms = {number, number.removeprefix("0")}
    if number.startswith("+"):
        import phonenumbers

        with suppress(phonenumbers.NumberParseException):
            parsed, style = phonenumbers.parse(number), phonenumbers.PhoneNumberFormat
            forms |= {phonenumbers.format_number(parsed, s) for s in (style.NATIONAL, style.INTERNATIONAL)}
    return forms
