"""The scan judges every node of a cluster, and starts the repairs and failovers that are due."""
