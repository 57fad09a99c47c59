"""Compares what real workloads suffer with nodemend and with AKS alone."""
