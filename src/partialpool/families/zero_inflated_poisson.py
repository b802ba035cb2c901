"""Poisson counts with extra zeros."""

from partialpool.families.zero_inflation import ZeroInflated


class ZeroInflatedPoisson(ZeroInflated):
    name, label, without_zeros = "zero_inflated_poisson", "zero-inflated Poisson", "poisson"
    overdispersed = "zero_inflated_negative_binomial"


FAMILY = ZeroInflatedPoisson
