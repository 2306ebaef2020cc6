"""Every setting. Flags win over JOBTRAIL_* variables, which win over the configuration file."""

from datetime import timedelta, tzinfo
from pathlib import Path
from socket import gethostname
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, available_timezones

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError
from tzlocal import get_localzone

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import expand_hosts
from jobtrail.schemas.judging_settings import LOOK_AHEAD_MINUTES, HangSettings, OutputSettings
from jobtrail.schemas.notify_settings import NotifySettings
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.strict import Strict, describe, read_toml
from jobtrail.schemas.times import to_utc


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        spelling = next((zone for zone in available_timezones() if zone.lower() == name.lower()), None)
    if spelling is None:
        raise InputError(f"unknown time zone {name!r}: use an IANA name such as Europe/Berlin or UTC")
    return ZoneInfo(spelling)


ZoneName = Annotated[str, AfterValidator(lambda name: zone_named(name).key)]
CheckName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class LogFields(Strict):
    """Where a JSON log record keeps each part. A dot reaches into an object."""

    message: str | None = None
    host: str | None = None
    time: str | None = None
    program: str | None = None


class SourceOptions(Strict):
    """What a topic or a file does not say about itself."""

    format: str | None = None
    cluster: str = ""
    timezone: ZoneName | None = None
    node: str | None = None
    year: Annotated[int, Field(ge=2000, le=2099)] | None = None
    host_label: str | None = None
    columns: list[str] = []
    log_fields: LogFields | None = None
    job: str | None = None
    time: AwareDatetime | None = None
    boot_time: AwareDatetime | None = None


class KafkaSettings(Strict):
    brokers: str | None = None
    topics: list[str] = []
    group: str = "jobtrail"
    events_topic: str = "jobtrail-events"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    oauth_token_url: HttpUrl | None = None
    oauth_token_file: Path | None = None
    oauth_parameters: dict[str, str] = {}
    # RFC 7628 allows only letters in an extension's name, and separates the extensions with a control character.
    oauth_extensions: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z]+$")], Annotated[str, Field(pattern=r"^[ -~]+$")]
    ] = {}
    kerberos_service: str = "kafka"
    kerberos_host: str | None = None
    batch_messages: int = Field(default=100_000, ge=1)
    batch_seconds: float = Field(default=0.25, gt=0)
    session_timeout_seconds: float = Field(default=10, gt=0)
    max_bad_run: int = Field(default=100_000, ge=1)


class ServerSettings(Strict):
    """How to reach a query API, and what its answers do not say about themselves."""

    url: SecretStr | None = None
    selector: Annotated[str, Field(pattern=r"(?s)^\s*\{.*\}")] | None = None
    tenant: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    token: SecretStr | None = None
    token_file: Path | None = None
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    timeout_seconds: float = Field(default=120, gt=0)
    interval_seconds: float = Field(default=15, gt=0, le=86400)
    delay_seconds: float = Field(default=10, ge=0, le=86400)
    late_minutes: list[Annotated[float, Field(gt=0, le=10**5)]] = Field(default=[5, 60], max_length=10)
    cluster: str = ""
    node: str | None = None
    host_label: Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*$")] | None = None

    def options(self, wire_format: str, **others: Any) -> SourceOptions:
        return SourceOptions(
            format=wire_format, cluster=self.cluster, node=self.node, host_label=self.host_label, **others
        )


class PrometheusSettings(ServerSettings):
    accept_partial: bool = False


class LokiSettings(ServerSettings):
    timezone: ZoneName | None = None
    interval_seconds: float = Field(default=5, gt=0, le=86400)
    delay_seconds: float = Field(default=5, ge=0, le=86400)


class RetentionSettings(Strict):
    """Days that raw records are kept after both their own time and their arrival. 0 keeps them for good."""

    sample_days: int = Field(default=14, ge=0)
    log_days: int = Field(default=30, ge=0)


class CollectSettings(Strict):
    interval_seconds: float = Field(default=30, gt=0)
    snapshot_seconds: float = Field(default=3600, gt=0)
    accounting_seconds: float = Field(default=300, gt=0)
    backfill_hours: float = Field(default=24, ge=0)
    job_output: bool = False
    output_seconds: float = Field(default=120, ge=0)
    read_timeout_seconds: float = Field(default=10, gt=0, le=3600)


class Baseline(Strict):
    gpu_model: str = ""
    node_count: int = 1
    message_bytes: int = 0
    values: dict[str, float]


class CheckSettings(Strict):
    scope: Literal["node", "fleet"] = "node"
    kind: Literal["observing", "owning"] = "observing"
    scheduler: str = "external"
    fresh_minutes: float = Field(default=60, gt=0, le=10**7)
    shared: bool = False
    command: list[str] = []
    reader: str | None = None
    timeout_seconds: float = Field(default=600, gt=0)
    nodes: int = Field(default=1, ge=1)
    sbatch: list[str] = []
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    baselines: list[Baseline] = []
    tolerance: float = Field(default=0.1, ge=0)
    clears: list[Cause] | None = None

    @model_validator(mode="after")
    def _can_be_dispatched(self) -> Self:
        if self.kind == "owning" and not self.command:
            raise ValueError("an owning check needs a command")
        return self


class RemediationSettings(Strict):
    enabled: bool = False
    max_drained: int = Field(default=4, ge=0)
    max_per_hour: int = Field(default=4, ge=0)
    max_age_minutes: float = Field(default=30, gt=0, le=10**6)
    repair_hook: list[str] = []
    on_faults: bool = False
    requeue: bool = False
    max_requeues: int = Field(default=3, ge=0)
    max_requeues_per_hour: int = Field(default=20, ge=0)


class WriteBackSettings(Strict):
    files: bool = False
    admin_comment: bool = False
    delay_seconds: float = Field(default=60, ge=0, le=86400)
    max_age_hours: float = Field(default=24, gt=0, le=8760)


class AliasSettings(Strict):
    """`host` and `node` are host lists that pair up in order. Or else `node` spells a name from `pattern`'s groups."""

    node: str = Field(min_length=1)
    host: str = ""
    pattern: str = ""
    cluster: str = ""
    since: Annotated[AwareDatetime, AfterValidator(to_utc)] | None = None
    until: Annotated[AwareDatetime, AfterValidator(to_utc)] | None = None

    @model_validator(mode="after")
    def _can_be_applied(self) -> Self:
        if bool(self.host) == bool(self.pattern):
            raise ValueError("an alias needs either a host or a pattern")
        if self.host and len(expand_hosts(self.host)) != len(expand_hosts(self.node)):
            raise ValueError("host and node must list equally many names")
        groups = [int(number or 0) for number in linear(r"\\(\d*)").findall(self.node)]
        if self.pattern and not set(groups) <= set(range(1, linear(self.pattern).groups + 1)):
            raise ValueError(r"each backslash in node must name a group of the pattern, as in \1")
        if self.since and self.until and self.until <= self.since:
            raise ValueError("until must be later than since")
        return self


class WebSettings(Strict):
    host: str = "127.0.0.1"
    port: int = Field(default=8471, ge=0, le=65535)
    token: SecretStr | None = None
    proxy_authenticates: bool = False
    allowed_hosts: list[str] = []
    public_url: str = ""
    user_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    munge: bool = False
    munge_socket: str | None = None
    munge_user: str | None = None
    operators: list[str] = []
    notice: str = ""

    @model_validator(mode="after")
    def _header_can_be_trusted(self) -> Self:
        if self.user_header and not self.proxy_authenticates:
            raise ValueError(
                "anyone could send user_header, so it needs proxy_authenticates = true and a proxy that sets it"
            )
        return self

    def link(self, path: str = "", **parameters: object) -> str:
        """The address of a page, for a message that is read elsewhere."""
        host = gethostname() if self.host in ("0.0.0.0", "::") else f"[{self.host}]" if ":" in self.host else self.host
        site = self.public_url.rstrip("/") or f"http://{host}:{self.port}"
        return f"{site}/{path}" + (f"?{urlencode(parameters)}" if parameters else "")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="JOBTRAIL_", env_nested_delimiter="__", extra="forbid", frozen=True, defer_build=True
    )

    db: SecretStr = Field(default_factory=lambda: SecretStr(str(user_data_path("jobtrail") / "db")))
    timezone: ZoneName | None = None
    display_timezone: ZoneName | None = None
    keep_domain: bool = False
    aliases: list[AliasSettings] | None = None
    restart_after_cancel: bool = False
    look_ahead_minutes: float = Field(default=LOOK_AHEAD_MINUTES, ge=0, le=1440)
    running_job_interval_seconds: float = Field(default=30, ge=0)
    signature_files: list[Path] = []
    metric_files: list[Path] = []
    gpu_stats_dir: Path | None = None
    # Constructing a default skips its validation, whose set-up would slow every command.
    kafka: KafkaSettings = KafkaSettings.model_construct()
    log_fields: LogFields | None = None
    topics: dict[str, SourceOptions] = {}
    slurm: bool = False
    prometheus: PrometheusSettings = PrometheusSettings.model_construct()
    loki: LokiSettings = LokiSettings.model_construct()
    follow: dict[Annotated[str, Field(min_length=1)], SourceOptions] = {}
    retention: RetentionSettings = RetentionSettings.model_construct()
    collect: CollectSettings = CollectSettings.model_construct()
    output: OutputSettings = OutputSettings.model_construct()
    hangs: HangSettings = HangSettings.model_construct()
    notify: NotifySettings = NotifySettings.model_construct()
    checks: dict[CheckName, CheckSettings] = {}
    check_partition: str = "checks"
    remediation: RemediationSettings = RemediationSettings.model_construct()
    write_back: WriteBackSettings = WriteBackSettings.model_construct()
    web: WebSettings = WebSettings.model_construct()

    @property
    def display_zone(self) -> tzinfo:
        """The zone in which times are shown, and typed."""
        name = self.display_timezone or self.timezone
        return zone_named(name) if name else get_localzone()

    @property
    def look_ahead(self) -> timedelta:
        return timedelta(minutes=self.look_ahead_minutes)

    @property
    def is_on_a_server(self) -> bool:
        return "://" in self.db.get_secret_value()

    def shown_in(self, zone: str | None) -> Self:
        return self.model_copy(update={"display_timezone": zone_named(zone).key}) if zone else self

    @property
    def topic_names(self) -> list[str]:
        """The topics to read: those that are listed, or else those that have a table of their own."""
        return list(dict.fromkeys(self.kafka.topics or self.topics))

    def topic_options(self, topic: str) -> SourceOptions:
        options = self.topics.get(topic, SourceOptions())
        return options.model_copy(
            update={name: getattr(options, name) or getattr(self, name) for name in ("timezone", "log_fields")}
        )


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """`flags` holds what the command line set; a None there means that it was not given."""
    from_file = read_toml(config) if config else {}

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any) -> Any:
            return sources["init_settings"], sources["env_settings"], InitSettingsSource(settings_cls, from_file)

    try:
        return Layered(**_given(flags))
    except ValidationError as error:
        raise InputError(f"bad setting: {describe(error)}") from None
    except SettingsError as error:
        raise InputError(f"bad JOBTRAIL_* variable (lists and tables are written as JSON): {error}") from None


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _given(value) if isinstance(value, dict) else value for key, value in flags.items() if value is not None
    }
