"""A decoder for the binary log (binlog) of MySQL and MariaDB.

`stream` fetches the events, `events` picks out the changes to one table, `tables` decodes table maps and
rows, and `values` decodes single values.
"""
