"""Detection of xlsx formulas that were written by a program and never calculated.

Such cells would otherwise be read as empty or as 0.
"""

import re
import zipfile
from pathlib import PurePosixPath
from xml.etree import ElementTree

from entrepot.extract.files import limits

_RESULT = re.compile(rb"</f>(?:<v ?/>|<v>([^<]*)</v>)?</c>")
_CELL = re.compile(rb'<c [^>]*?\br="[A-Z]+(\d+)"')


def find_uncalculated_rows(package: zipfile.ZipFile, sheet: str) -> set[int]:
    """Return the numbers of the sheet's rows that have a formula with no calculated result."""
    try:
        book = ElementTree.fromstring(package.read("xl/workbook.xml"))
        links = ElementTree.fromstring(package.read("xl/_rels/workbook.xml.rels"))
        sheet_element = next(s for s in book.iterfind(".//{*}sheet") if s.get("name") == sheet)
        link = next(value for name, value in sheet_element.items() if name.endswith("}id"))
        target = next(other.attrib["Target"] for other in links if other.get("Id") == link)
        part = package.getinfo(str(PurePosixPath("/xl", target)).lstrip("/"))
    except (KeyError, StopIteration, ElementTree.ParseError):  # not an xlsx file
        return set()
    empty: set[int] = set()
    zero: set[int] = set()
    # Some libraries store 0 for every result, and ask the spreadsheet to calculate on opening.
    only_zeros = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
    with package.open(part) as xml:
        text = b""
        while block := xml.read(limits.MIB):
            text = text[-10_000:] + block  # enough for the longest formula
            for found in _RESULT.finditer(text):
                if found[1] and found[1] != b"0":
                    only_zeros = False
                elif cell := _CELL.match(text, max(0, text.rfind(b"<c ", 0, found.start()))):
                    if found[1]:
                        zero.add(int(cell[1]))
                    elif b't="str"' not in text[cell.start() : found.start()]:  # a text result may be ""
                        empty.add(int(cell[1]))
    return empty | zero if only_zeros else empty
