"""Measures how long a workload is down when its node hangs, at the pace of Azure."""
