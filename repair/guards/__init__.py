"""These modules hold every reason not to start a repair, or not to make its next attempt."""
