"""What the integrators for normal outcomes share: the deviance, its search, and whitening."""
