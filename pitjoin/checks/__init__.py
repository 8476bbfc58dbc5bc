"""Findings that need the data."""
