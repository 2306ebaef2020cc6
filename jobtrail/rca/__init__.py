"""Root cause analysis: the correlator, evidence, verdicts, timelines and fleet statistics."""
