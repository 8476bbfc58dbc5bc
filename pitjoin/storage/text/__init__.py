"""Giving types to columns that were saved as text."""
