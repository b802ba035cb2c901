"""From a specification and its data to standardised arrays, and from questions to queries."""
