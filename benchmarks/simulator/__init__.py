"""A seeded, simulated GPU cluster in which the cause of every attempt is known.

It shares no code with jobtrail. The truth is model-labelled: each scenario states what a good operator could
conclude from the feeds that were present.
"""

from benchmarks.simulator.feeds import write_feeds
from benchmarks.simulator.schedule import simulate
from benchmarks.simulator.world import INFRASTRUCTURE, Attempt, Fault, Truth, World

__all__ = ["INFRASTRUCTURE", "Attempt", "Fault", "Truth", "World", "simulate", "write_feeds"]
