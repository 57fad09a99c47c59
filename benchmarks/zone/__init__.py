"""Measures how long workloads are down when the hosts of a whole zone fail."""
