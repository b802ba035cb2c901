"""The `partialpool` command."""
