"""The star schema: dimensions, facts and the calendar, derived from the vault."""
