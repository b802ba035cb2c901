"""What the integrators for all other families share: merged rows, modes, and the search."""
