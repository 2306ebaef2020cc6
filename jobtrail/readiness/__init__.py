"""The readiness review of a new cluster, and its evidence pack."""
