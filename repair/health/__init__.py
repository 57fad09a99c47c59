"""These modules judge the health of one node and its VM, and find the likely cause."""
