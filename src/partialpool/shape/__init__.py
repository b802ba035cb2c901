"""The shape of the population that groups come from, learned and averaged over."""
