"""Data protection: erasure, restriction, access, retention, the Article 30 register, and anonymity.

An erasure runs in this order. `rights` takes the request. `search` holds who is looked for, and
`erasure_plan` finds their rows. `journal` records the erasure. Then `raw_edits`, `vault_edits` and
`audit_cleanup` remove the data. From then on, `screening` keeps those people out of new deliveries.

Beside the plan, which goes by keys, `sweep` goes by the people's `distinctive` values: their own rows, shared
files, file names and stored positions. `proceedings` drafts the receipt and deals with the `written_files`,
and at the very end has `leftovers` search what remains.
"""
