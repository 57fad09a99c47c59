"""Stand-ins for operators that people run. Each does only what matters to a drain."""
