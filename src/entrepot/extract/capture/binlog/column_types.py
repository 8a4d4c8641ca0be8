"""The codes by which a binlog names column types."""

FLOAT, DOUBLE, DATE, YEAR, VARCHAR, BIT, TIMESTAMP, DATETIME, TIME = 4, 5, 10, 13, 15, 16, 17, 18, 19
VECTOR, JSON, DECIMAL, ENUM, SET, BLOB, STRING, GEOMETRY = 242, 245, 246, 247, 248, 252, 254, 255
INTEGERS = {1: 1, 2: 2, 9: 3, 3: 4, 8: 8}  # the size in bytes, by type code
