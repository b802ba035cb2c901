"""Saved fits and summaries: the schema of format 2, and the converter from format 1."""
