"""Holds the app's side of the command line: requests, cancellations and `doctor`."""
