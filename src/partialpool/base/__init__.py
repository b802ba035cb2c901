"""What every stage shares: errors, array types, memory limits and the progress display."""
