"""Likelihoods, their optima, and the posteriors that follow from them."""
