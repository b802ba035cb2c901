"""Getting a model's observations from any data: its rows, or sums that stand in for them."""
