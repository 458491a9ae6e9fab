"""Cubegate and DuckDB on the same files, in one run."""
