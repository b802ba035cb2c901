"""Tests and intervals for the population's parameters, and everything that refits a model."""
