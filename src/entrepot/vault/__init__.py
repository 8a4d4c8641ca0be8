"""The data vault: hubs, links, bitemporal satellites, and the SQL that reads and writes them.

A load only ever inserts. These terms are used throughout the package:

- statement: what one batch says about one key at one time: its values, or that it is deleted.
- instant: a key, an inscription time, and a `_sequence` that orders statements with the same time.
- active load: a load that has not been undone or replaced (`stands` in `audit.loads`).
- recorded statement: one with a row in the main satellite or in the tracking table. A satellite stores only
  changes, so a statement that changes nothing is recorded in the tracking table instead.
- covering snapshot: a load with `covers` set. It makes a statement about every key at that time, and a key
  that it does not list is absent. Its statements that change nothing are implied, and are not recorded.
"""
