"""Checks of a model's assumptions."""
