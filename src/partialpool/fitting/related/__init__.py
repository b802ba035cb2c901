"""Models whose groups are related to each other, over time or on a map."""
