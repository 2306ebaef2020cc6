"""Health checks: the registry, running and dispatching them, remediation, and fabric settings."""
