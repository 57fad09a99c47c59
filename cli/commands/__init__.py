"""Holds the work of each command. Their arguments and help are in cli/interface."""
