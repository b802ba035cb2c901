"""Negative binomial counts with extra zeros."""

from partialpool.families.zero_inflation import ZeroInflated


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name, without_zeros = "zero_inflated_negative_binomial", "negative_binomial"
    label = "zero-inflated negative binomial"


FAMILY = ZeroInflatedNegativeBinomial
