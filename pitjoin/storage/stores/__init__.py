"""Readers for data that is more than local files: tables with a log, object stores and database servers."""
