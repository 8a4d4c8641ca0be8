"""Settings for where a source's files are, and how they are laid out."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from entrepot.project.settings import Duration, SettingError, Settings, Strings, suggest_choice

Format = Literal["csv", "fixed", "excel", "json", "jsonl", "xml", "parquet", "debezium"]
Count = Annotated[int, Field(strict=True, ge=0, le=1000)]
DATE = r"(?a:\d{4}[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]\d{4}|\d{8})(?:T[0-9]{6})?"  # a {date}
_PLACEHOLDERS = ("{date}", "{part}", "{seq}")


def _check_pattern(given: str) -> str:
    for placeholder in re.findall(r"(?<!\$)\{[^{}]*\}", given):
        if placeholder not in _PLACEHOLDERS:
            raise ValueError(
                f"A pattern cannot hold {placeholder}. {suggest_choice(placeholder, _PLACEHOLDERS)}"
            )
    if (scheme := re.match(r"(\w+)://", given)) and scheme[1] not in ("s3", "sftp"):
        raise ValueError("Files come from a folder, s3:// or sftp://. For an HTTP API, use url.")
    if not given or given.endswith("/"):
        raise ValueError(f'Name the files too, as in "{given}*.csv".')
    return given


def _check_encoding(given: str) -> str:
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        raise ValueError(f'"{given}" is not an encoding. Write one such as "utf-8" or "cp1250".') from None
    return given


def _parse_character(given: str) -> str:
    character = "\t" if given in ("tab", "\\t") else given
    if (
        len(character) > 1
        or not character.isascii()
        or character.isalnum()
        or character in ("\r", "\n", "\0")
    ):
        raise ValueError('Write one ASCII character that is not a letter or a digit, or "tab".')
    return character


Pattern = Annotated[str, AfterValidator(_check_pattern)]
Character = Annotated[str, AfterValidator(_parse_character)]


def _to_texts(given: Any) -> Any:
    marks = given if isinstance(given, list) else [given]
    return [str(mark).lower() if isinstance(mark, bool) else str(mark) for mark in marks]


Texts = Annotated[tuple[str, ...], BeforeValidator(_to_texts, json_schema_input_type=Any)]
Place = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]


class FixedWidthField(Settings):
    """Where a column is in a fixed-width file."""

    start: Place | None = None
    """Its first character on the line, from 1. By default, the one after the columns declared before it."""
    width: Place | None = None
    """How many characters it takes in a fixed-width file."""
    implied_decimals: Annotated[int, Field(strict=True, ge=0, le=38)] | None = None
    """In a fixed-width file, how many of its last digits are decimals, where no point is written."""


class RecordType(Settings):
    """Which records are this source's, in a file that mixes several types."""

    values: Texts = Field(min_length=1)
    """The types that this source takes."""
    start: Place | None = None
    """In a fixed-width file, the first character of the type."""
    width: Place | None = None
    """How many characters the type takes. By default, as many as the longest type has."""
    position: Place | None = None
    """In a file with no header, the field that holds the type, from 1."""
    column: str | None = None
    """In any other file, the header of the field that holds the type."""
    skip: Texts = ()
    """The types that no source takes, such as a header and a trailer. Any other is a bad row."""

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if sum(map(bool, (self.start, self.position, self.column))) != 1 or (self.width and not self.start):
            raise SettingError(problem="Say where the type is, with one of: start, position, column.")
        if any(value != value.strip() for value in (*self.values, *self.skip)):
            raise SettingError(problem="Types are compared without the spaces around them. Remove those.")
        return self


class FileSettings(Settings):
    """The settings of a source that is delivered as files."""

    files: Pattern | None = None
    """A path, or an s3:// or sftp:// address, with {date}, {part}, {seq}, * and ** where names vary."""
    delta_files: Pattern | None = None
    """A second pattern, for files of changes that come between the snapshots."""
    settle: Duration | None = None
    """Read a file only once it has not changed for this long. For senders that pause as they write."""
    known_hosts: str | None = None
    """The file that holds the SFTP server's host key. By default, ~/.ssh/known_hosts."""
    ssh_key: str | None = None
    """The private key to log in to the SFTP server with. By default, the agent's and those in ~/.ssh."""
    format: Format | None = None
    """By default, detected from the file's content and extension. "excel" covers xlsx, xls and ods."""
    member: str | None = None
    """Which file to read in a zip that holds several. * is a wildcard."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """The text encoding. UTF-8, and UTF-16 with a byte-order mark, are detected. The default is cp1252."""
    delimiter: Character | None = None
    """The field separator. Comma, semicolon, tab and | are detected."""
    quote: Character | None = None
    """The character that encloses a field, by default a double quote. With "", quotes are ordinary text."""
    escape: Character | None = None
    """The character that escapes a quote inside a quoted field, usually a backslash. By default, such a quote
    is doubled."""
    allow_ragged: bool = False
    """A row may lack its last fields, which are then empty, or have further fields that are empty."""
    sheet: str | Annotated[int, Field(strict=True, ge=1)] | None = None
    """A sheet's name, or its number from 1. By default, the visible sheet that has the declared columns."""
    skip_rows: Count | None = None
    """How many lines come before the header, empty ones included. By default, the header is detected."""
    header_rows: Annotated[int, Field(strict=True, ge=0, le=10)] | None = None
    """How many rows the header takes, usually 1. With 0, the file has the declared columns in their order."""
    footer_rows: Count | None = None
    """How many rows to leave out at the end, unless they are records. With 0, even a total is a record."""
    footer_always: bool = False
    """Every file has its `footer_rows`, so leave them out even if they look like records."""
    unnamed: Strings = ()
    """Names for the columns whose header is empty, from left to right."""
    records: str | None = None
    """The path to the records in JSON or XML, such as "data.orders", or "data.orders.lines" for a child."""
    record_type: RecordType | None = None
    """Which records to take from a file that mixes several types."""
    line_width: Place | None = None
    """How long a line of a fixed-width file may be. By default, it ends with the last column."""
    width_unit: Literal["characters", "bytes"] | None = None
    """What `start` and `width` count, where a character takes several bytes. By default, it is detected."""
    lacks: Strings = ()
    """The declared columns that these files do not have."""
    partial_updates: bool | Literal["empty"] = False
    """A field that a change leaves out keeps its value. With "empty", so does one that is empty."""

    @property
    def header_height(self) -> int:
        """How many rows the header of a table takes."""
        if self.header_rows is None:
            return 0 if self.record_type and self.record_type.position else 1
        return self.header_rows

    @property
    def has_parts(self) -> bool:
        """True if the file pattern has a {part}."""
        return "{part}" in (self.files or "")

    @model_validator(mode="after")
    def _check_file_settings(self) -> Self:
        if self.delta_files and not self.files:
            raise SettingError("delta_files", problem="Add files, the pattern of the snapshots.")
        if self.delta_files and self.delta_files == self.files:
            raise SettingError("delta_files", problem="It must differ from files, or no file is a snapshot.")
        if self.delta_files and self.has_parts != ("{part}" in self.delta_files):
            raise SettingError("delta_files", problem="Put {part} in both patterns, or in neither.")
        if self.delimiter in ("", '"' if self.quote is None else self.quote):
            raise SettingError("delimiter", problem="It must be one character, and not the quote.")
        return self
