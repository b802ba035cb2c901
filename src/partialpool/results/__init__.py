"""Views of a fitted model, as tables and sentences."""
