"""This package talks to a cluster's API server, and turns its JSON into nodemend's models."""
