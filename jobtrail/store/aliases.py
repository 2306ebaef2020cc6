"""Nodes' other names: as Slurm gave them, as they fold, and as the settings give them."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from jobtrail.schemas.aliases import AliasFold, ConfiguredAliases, NodeNames, SeenAlias
from jobtrail.store.database import MAX_HOSTS, Database, chunks


class _NamesRow(NodeNames, frozen=True):
    file_id: str = ""


class _SettingsRow(Struct):
    version: int
    aliases: str


def write_names(database: Database, sightings: Sequence[NodeNames], file_id: str) -> None:
    database.write("node_name_facts", [_NamesRow(**asdict(one), file_id=file_id) for one in dict.fromkeys(sightings)])


def read_names(database: Database, hosts: Sequence[str]) -> list[NodeNames]:
    """Only for those of the hosts that have ever had another name."""
    sql = """SELECT DISTINCT cluster, host, time, names FROM node_name_facts WHERE host IN (
                 SELECT host FROM node_name_facts WHERE host IN {hosts:Array(String)} AND notEmpty(names))"""
    return database.rows(NodeNames, sql, hosts=hosts)


def write_folds(database: Database, folds: Sequence[AliasFold]) -> None:
    database.write("alias_folds", folds)


def read_seen(database: Database, names: Collection[str]) -> set[SeenAlias]:
    """The aliases of these nodes and those with these names, and every other node's use of the same names."""
    sql = """WITH seen AS (SELECT one FROM alias_folds FINAL ARRAY JOIN aliases AS one)
             SELECT one FROM seen WHERE one.alias.name IN {names:Array(String)}
                 OR one.alias.name IN (SELECT one.alias.name FROM seen WHERE one.alias.host IN {names:Array(String)})"""
    return {one for some in chunks(sorted(names), MAX_HOSTS) for one in database.column(SeenAlias, sql, names=some)}


def read_configured(database: Database) -> ConfiguredAliases:
    stored = database.column(str, "SELECT argMax(aliases, version) FROM alias_settings")[0]
    return msgspec.json.decode(stored or "{}", type=ConfiguredAliases)


def has_any(database: Database) -> bool:
    """Most sites have none, and this is cheaper to ask than what they are."""
    if database.empty_tables >= {"alias_folds", "alias_settings"}:
        return False
    return database.column(bool, "SELECT count() + (SELECT count() FROM alias_settings) > 0 FROM alias_folds")[0]


def write_configured(database: Database, aliases: ConfiguredAliases, version: int) -> None:
    database.write("alias_settings", [_SettingsRow(version, msgspec.json.encode(aliases).decode())])
