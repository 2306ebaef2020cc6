"""Wires the consumers and the correlator into one process."""
