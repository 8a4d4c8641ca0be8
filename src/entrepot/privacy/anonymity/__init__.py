"""Measures the risk of re-identifying people in a table, and builds k-anonymous releases."""
