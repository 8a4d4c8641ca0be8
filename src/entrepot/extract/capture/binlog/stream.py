"""A server's binlog as a stream of events, unpacked and with no checksums."""

import zlib
from collections.abc import Iterator
from struct import Struct, pack
from typing import Any

from entrepot.extract.capture.binlog.tables import ByteReader
from entrepot.extract.remote.tables import import_driver

QUERY, ROTATE, FORMAT_DESCRIPTION, TABLE_MAP, PAYLOAD, COMPRESSED_QUERY = 2, 4, 15, 19, 40, 165
HEADER_SIZE = 19
unpack_header = Struct("<IBIII").unpack_from
"""An event's time in seconds, type, server, size, and the offset of its end."""
_DUMP, _STOP_AT_END = 18, 1
_FULL_PACKET = 0xFFFFFF
_PAYLOAD_UNPACKED_SIZE = 3


def dump(connection: Any, file: str, offset: int) -> Iterator[bytes]:
    """Starts with the file's description, whatever the offset. It uses the connection up."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SET @master_binlog_checksum = @@global.binlog_checksum, "
            "@source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
        )
        cursor.execute("SELECT @master_binlog_checksum")
        end = None if cursor.fetchone()[0] == "NONE" else -4
    # With no server id, no replica is taken for a former self of ours and cut off.
    connection._execute_command(_DUMP, pack("<IHI", offset, _STOP_AT_END, 0) + file.encode())
    for packet in _read_packets(connection):
        kind = packet[5]
        if kind == FORMAT_DESCRIPTION:
            end = -4 if packet[-5] else None
        if kind == PAYLOAD:
            yield from _unpack_transaction(packet[1:end])
        else:
            yield packet[1:end]


def decompress(data: bytes, at: int) -> bytes:
    """MariaDB's compression: a byte that tells the width of a length, the length, then zlib."""
    return zlib.decompress(data[at + 1 + (data[at] & 7) :])


def _read_packets(connection: Any) -> Iterator[bytes]:
    """The driver's own reader takes longer over a packet than we do over its rows."""
    errors, read, pieces = import_driver("mysql", "pymysql.err"), connection._rfile.read, list[bytes]()
    while True:
        try:
            head = read(4)
            size = int.from_bytes(head[:3], "little")
            packet = read(size)
        except OSError:
            head = b""
        if len(head) < 4 or len(packet) < size:
            raise errors.OperationalError(2013, "The connection was lost while the binlog was read")
        if pieces or size == _FULL_PACKET:
            pieces.append(packet)
            if size == _FULL_PACKET:
                continue
            packet, pieces = b"".join(pieces), []
        if packet[0] == 0xFE:
            return
        if packet[0] == 0xFF:
            errors.raise_mysql_exception(packet)
        yield packet


def _unpack_transaction(event: bytes) -> Iterator[bytes]:
    """MySQL's compression: a whole transaction's events, in zstd."""
    import pyarrow as pa

    body, fields = ByteReader(event, HEADER_SIZE), {}
    while kind := body.read_number():
        fields[kind] = ByteReader(body.read_counted()).read_number()
    packed = pa.BufferReader(event[body.at :])
    with pa.CompressedInputStream(packed, "zstd") if _PAYLOAD_UNPACKED_SIZE in fields else packed as events:
        while head := events.read(HEADER_SIZE):
            yield head + events.read(unpack_header(head)[3] - HEADER_SIZE)
