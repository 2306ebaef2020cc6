"""Nothing that users' programs depend on disappears. New names go into surface.txt, and none comes out."""

from pathlib import Path

import httpx
import typer.main

from jobtrail.cli.main import app
from jobtrail.schemas.feed import FEED
from jobtrail.schemas.settings import Settings

RECORDED = Path(__file__).with_name("surface.txt")
PAGES = ("/", "/cluster", "/slurm", "/trends", "/checks", "/telemetry", "/node", "/metrics", "/healthz", "/readyz")
JSON_COMMANDS = (
    *("jobs", "explain 5149", "gpu-stats 5149", "nodes", "nodes --history", "events", "events --job 5149"),
    *("incidents", "report", "status", "checks", "checks xid"),
)
# Objects whose keys are data.
OPEN_OBJECTS = ("by_state", "measurements", "checks: nodes")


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
    with site.service(), httpx.Client(base_url=site.url, trust_env=False) as client:
        yield from (
            f"route {page}" for page in PAGES if client.get(page, params={"node": "hgx-021"}).status_code != 404
        )
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            yield f"route {path}"
            yield from (f"route {path} {one['name']}" for one in methods["get"].get("parameters", ()))


def surface(site):
    yield from commands(typer.main.get_command(app))
    for name, schema in (("setting", Settings.model_json_schema()), ("feed", FEED.json_schema())):
        yield from fields(schema, name, schema["$defs"])
    for command in JSON_COMMANDS:
        yield from keys(site.json(*command.split()), f"json {command}:")
    views = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View'"
    with site.database() as database:
        for view in database.column(str, views):
            yield from (f"view {view} {column['name']}" for column in database.dicts(f"DESCRIBE {view}"))
    yield from routes(site)


def test_the_surface_is_the_recorded_one(demo, tmp_path):
    today, recorded = set(surface(demo.copy_to(tmp_path))), set(RECORDED.read_text().splitlines())
    (tmp_path / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(today | recorded)))
    assert not recorded - today, "these were public, and are gone"
    assert not today - recorded, f"to make these public, copy {tmp_path / 'surface.txt'} over {RECORDED}"
