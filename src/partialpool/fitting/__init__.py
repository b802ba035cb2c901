"""From a design and its rows to a fitted model: the choice of method, the search, the posterior."""
