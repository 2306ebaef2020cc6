"""Scores the log signatures on labelled lines: JSON Lines with `line`, `category` and `severity` (fault, warning, benign)."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path

from jobtrail.health.log_lines import classify
from jobtrail.health.rules import Rules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    rules, now = Rules(), datetime.now(UTC)
    totals = {label: [0, 0] for label in ("fault", "warning", "benign")}
    for row in map(json.loads, parser.parse_args().lines.read_text().splitlines()):
        event = classify(row["line"], "", now, rules)
        if row["severity"] == "benign":
            right = not event or event.severity != "fault"
        else:
            right = bool(event and event.severity != "info" and event.category == row["category"])
        totals[row["severity"]][0] += right
        totals[row["severity"]][1] += 1
        if not right:
            print(f"missed {row['severity']} {row['category']}, got {event and event.signature}: {row['line'][:120]}")
    for label, (right, total) in totals.items():
        print(
            f"{label}: {right} of {total} "
            + ("gave no fault" if label == "benign" else "gave a fault or warning of the right category")
        )


if __name__ == "__main__":
    main()
