"""Keeping a table current, and reviewing a change to its spec."""
