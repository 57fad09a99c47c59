"""These modules free the pods of a node whose heartbeats have stopped."""
