"""Nothing that users' programs depend on disappears. New names go into surface.txt, and none comes out."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import httpx
import typer.main
from prometheus_client.parser import text_string_to_metric_families

from jobtrail.cli.commands import program
from jobtrail.ingest.formats.registry import FORMATS
from jobtrail.schemas.checks import Action, NodeAction
from jobtrail.schemas.facts import OffsetGap
from jobtrail.schemas.feed import FEED
from jobtrail.schemas.settings import Settings
from jobtrail.store import checks, outbox, positions, progress
from tests.support.loki import loki_stand_in
from tests.support.messages import end, log, start, xid

RECORDED = Path(__file__).with_name("surface.txt")
PAGES = (
    "/",
    "/runs",
    "/cluster",
    "/slurm",
    "/trends",
    "/checks",
    "/telemetry",
    "/node",
    "/metrics",
    "/healthz",
    "/readyz",
)
JSON_COMMANDS = (
    *("jobs", "explain 5149", "gpu-stats 5149", "nodes", "nodes --history", "events", "events --job 5149"),
    *("incidents", "report", "status", "checks", "checks xid", "dead-letters", "node actions"),
    *(
        "runs",
        "explain 5149 --run",
        "node evidence hgx-021",
        "report --by user --since 2026-01-01",
        "should-retry 5149",
    ),
)
# Objects whose keys are data.
OPEN_OBJECTS = ("by_state", "measurements", "checks: nodes", "skipped", "formats")


def commands(command, path="jobtrail"):
    yield f"command {path}"
    yield from (f"flag {path} {flag}" for one in command.params for flag in one.opts if flag.startswith("-"))
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, path)
    elif isinstance(value, dict) and not path.endswith(OPEN_OBJECTS):
        for key, item in value.items():
            yield f"{path} {key}"
            yield from keys(item, f"{path} {key}")


def fields(schema, path, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for name, child in schema.get("properties", {}).items():
        yield f"{path} {name}"
        yield from fields(child, f"{path} {name}", definitions)
    inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for child in (*inner, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(child, dict):
            yield from fields(child, path, definitions)


def routes(site):
    with site.service(), httpx.Client(base_url=site.url, trust_env=False, timeout=60) as client:
        for family in text_string_to_metric_families(client.get("/metrics").text):
            yield f"metric {family.name}"
            yield from (f"metric {family.name} {label}" for sample in family.samples for label in sample.labels)
        yield from (
            f"route {page}" for page in PAGES if client.get(page, params={"node": "hgx-021"}).status_code != 404
        )
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            yield f"route {path}"
            yield from (f"route {path} {one['name']}" for one in methods["get"].get("parameters", ()))


def fill_the_gaps(site):
    """Gives the demo one of each thing that it lacks, so that every key shows. Yields the JSON of what it ran."""
    now = datetime.now(UTC)
    site.configure("[notify]\ntopic = 'news'\nmax_age_minutes = 1e8")
    heartbeat = {"type": "Heartbeat", "time": now.isoformat()}
    yield (
        "ingest",
        site.feed(start(9000, 0), xid("n1", 9.9, 79), end(9000, 10), heartbeat, "not a message", log("n2", 0, "hello")),
    )
    yield "check run", site.json("check", "run", "smoke", "--node", "n1", "--", "true")
    with site.database() as database:
        database.write("offset_gaps", [OffsetGap("topic", 0, 1, 2)])
        progress.write_positions(database, [progress.Position("group", "topic", 0, 1, 2, "", now)])
        positions.write_reports(
            database, [positions.SourceReport(kind, "name", now, 0, "", now) for kind in ("loki", "file")]
        )
        action = NodeAction(id="1", time=now, node="n1", host="n1", action=Action.DRAIN, reason="", actor="")
        checks.record_action(database, action)
        outbox.record(database, [outbox.Delivery("webhook", "1", 1, outbox.State.REFUSED, "HTTP 400")])
        yield "notification", json.loads(outbox.unsent(database)[0].payload)
    site.config = ["--config", site.folder / "made.toml"]
    with mock.patch("jobtrail.survey.looking.USUAL_LOGS", ()), mock.patch.dict(os.environ, PATH=""):
        yield "init", site.json("init")
    site.config = []
    yield "why", site.json("why", site.file("slurm-7.out", ["ValueError: bad"]))
    with loki_stand_in() as loki:
        yield "pull", site.json("pull", "--loki", loki.url, "--since", "1h")
    yield "timeline", json.loads(site.run("timeline", 5149, "--format", "json").out)
    yield "validate", site.json("validate", "--job", 1, "--job", 2, "--out", site.folder / "pack", expect=None)


def surface(site):
    for name, value in fill_the_gaps(site):
        yield from keys(value, f"json {name}:")
    yield from (f"format {name}" for name in FORMATS)
    yield from commands(typer.main.get_command(program()))
    for name, schema in (("setting", Settings.model_json_schema()), ("feed", FEED.json_schema())):
        yield from fields(schema, name, schema["$defs"])
    for command in JSON_COMMANDS:
        yield from keys(site.json(*command.split()), f"json {command}:")
    views = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View' AND name != 'chainable_jobs'"
    with site.database() as database:
        for view in database.column(str, views):
            yield from (f"view {view} {column['name']}" for column in database.dicts(f"DESCRIBE {view}"))
    yield from routes(site)


def test_the_surface_is_the_recorded_one(demo, tmp_path):
    today, recorded = set(surface(demo.copy_to(tmp_path))), set(RECORDED.read_text().splitlines())
    (tmp_path / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(today | recorded)))
    assert not recorded - today, "these were public, and are gone"
    assert not today - recorded, f"to make these public, copy {tmp_path / 'surface.txt'} over {RECORDED}"
