"""How jobtrail talks to other systems. Nothing here knows what a message or an answer means.

`kafka` turns the settings into connection options, so that every consumer and producer logs in the same way, and
turns aiokafka's errors into ones that name their cause. `kafka_login` has the SASL mechanisms, and `kafka_tokens`
fetches OAuth tokens for it. `slurm` runs Slurm's commands. `prometheus` and `loki` ask those servers, through the
login, limits and error messages that they share in `query_api`. `service` asks a running jobtrail, and `munge`
proves who is asking.
"""
