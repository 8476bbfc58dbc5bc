"""Finished tables as the audits see them: each column's role, and where two tables differ."""
