"""The adapters, against the sandbox's servers and against small TLS servers on loopback."""
