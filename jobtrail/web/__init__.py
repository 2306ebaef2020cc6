"""The dashboards and the API."""
