"""The app answers the command line here: requests, cancellations and `doctor`."""
