"""One file for each wire format. registry.py lists them."""
