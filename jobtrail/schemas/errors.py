"""Errors whose message is written for the user."""


class InputError(ValueError):
    """Bad usage or bad input. The message names the cause and, where there is one, the fix."""


class NotFoundError(LookupError):
    """Nothing is stored under the id that was asked for."""


class StoreError(RuntimeError):
    """The database refused a statement or could not be reached."""


class BrokerError(RuntimeError):
    """Kafka refused a request or could not be reached."""


class SlurmError(RuntimeError):
    """One of Slurm's commands failed or gave no answer."""
