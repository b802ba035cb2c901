"""Linear algebra on per-group cross-products. It sees arrays, never a data frame.

Every array has a leading batch axis `K`, of length 1 where it is the same throughout. The batch
holds trial parameters, posterior nodes or simulated data sets. Groups or rows are the last axis.
"""
