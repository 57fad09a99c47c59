"""Holds all of the code that talks to the Durable engine."""
