"""The public calls, and the `Fit` that they return."""
