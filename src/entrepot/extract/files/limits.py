"""How large a delivery's parts may be. Within these, memory does not grow with the file."""

from entrepot.errors import UnreadableDelivery

MIB = 1 << 20
RECORD = 32 * MIB  # and so a field
COLUMNS = 4096
NESTING = 64
UNPACKED = 256 * 1024 * MIB
PACKING = 500  # unpacked bytes for each packed one, once past ALWAYS_UNPACKED
ALWAYS_UNPACKED = 128 * MIB
WORKBOOK = 1024 * MIB  # unpacked; a sheet is held in memory

CHUNK_BYTES = 12 * MIB
CHUNK_ROWS = 250_000
CHUNK_CELLS = 500_000  # while they are Python objects


def too_long(line: int) -> UnreadableDelivery:
    return UnreadableDelivery(
        f"The record on line {line} is longer than the limit of {RECORD // MIB} MiB. "
        "Check that the file has line ends, or have it sent in smaller records."
    )


def too_deep() -> UnreadableDelivery:
    return UnreadableDelivery(
        f"It is nested deeper than the limit of {NESTING} levels. Have it sent flatter."
    )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise UnreadableDelivery(
            f"It has more columns than the limit of {COLUMNS:,}. Check delimiter or records, "
            "or have fewer columns sent."
        )


def check_compression_ratio(packed: int, unpacked: int) -> None:
    if unpacked > min(UNPACKED, max(ALWAYS_UNPACKED, PACKING * packed)):
        raise UnreadableDelivery(
            f"It unpacks to more than the limit of {PACKING} times its size, or of {UNPACKED >> 30} GiB. "
            "If it is real data, deliver it unpacked."
        )
