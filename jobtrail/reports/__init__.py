"""Reads back what the correlator stored: a job's story, the fleet's figures, and the state of the feeds."""
