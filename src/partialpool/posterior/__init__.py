"""Posterior distributions of the effects: mixtures over nodes for the variances."""
