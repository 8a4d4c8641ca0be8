"""Settings for where a source's files are, and how they are laid out."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from entrepot.project.settings import Duration, SettingError, Settings, Strings, suggest_choice

Format = Literal["csv", "excel", "json", "jsonl", "xml", "parquet", "debezium"]
Count = Annotated[int, Field(strict=True, ge=0, le=1000)]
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
    """The text encoding. UTF-8, cp1252, and UTF-16 with a byte-order mark are detected."""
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
    header_rows: Annotated[int, Field(strict=True, ge=0, le=10)] = 1
    """How many rows the header takes. With 0, the file has the declared columns in their order."""
    footer_rows: Count | None = None
    """How many rows to skip at the end, not counting empty ones. With 0, a last row "Total" is a record."""
    unnamed: Strings = ()
    """Names for the columns whose header is empty, from left to right."""
    records: str | None = None
    """The path to the records in JSON or XML, such as "data.orders", or "data.orders.lines" for a child."""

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
