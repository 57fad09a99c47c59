"""Tests of repair/failover/."""
