"""Every setting. Flags win over JOBTRAIL_* variables, which win over the configuration file."""

import tomllib
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError
from tzlocal import get_localzone

from jobtrail.schemas.errors import InputError

T = TypeVar("T")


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


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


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
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    batch_messages: int = Field(default=100_000, ge=1)
    batch_seconds: float = Field(default=0.25, gt=0)
    session_timeout_seconds: float = Field(default=10, gt=0)
    max_bad_run: int = Field(default=100_000, ge=1)


class RetentionSettings(Strict):
    """Days that raw records are kept after both their own time and their arrival. 0 keeps them for good."""

    sample_days: int = Field(default=14, ge=0)
    log_days: int = Field(default=30, ge=0)


class CollectSettings(Strict):
    interval_seconds: float = Field(default=30, gt=0)
    snapshot_seconds: float = Field(default=3600, gt=0)
    accounting_seconds: float = Field(default=300, gt=0)
    backfill_hours: float = Field(default=24, ge=0)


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


class WebSettings(Strict):
    host: str = "127.0.0.1"
    port: int = Field(default=8471, ge=0, le=65535)
    token: SecretStr | None = None
    proxy_authenticates: bool = False
    allowed_hosts: list[str] = []
    public_url: str = "http://127.0.0.1:8471"


class NotifySettings(Strict):
    topic: str | None = None
    webhook: SecretStr | None = None
    max_age_minutes: float = Field(default=60, gt=0)

    @property
    def enabled(self) -> bool:
        return bool(self.topic or self.webhook)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JOBTRAIL_", env_nested_delimiter="__", extra="forbid", frozen=True)

    db: SecretStr = Field(default_factory=lambda: SecretStr(str(user_data_path("jobtrail") / "db")))
    timezone: ZoneName | None = None
    display_timezone: ZoneName | None = None
    keep_domain: bool = False
    restart_after_cancel: bool = False
    look_ahead_minutes: float = Field(default=15, ge=0, le=1440)
    running_job_interval_seconds: float = Field(default=30, ge=0)
    signature_files: list[Path] = []
    metric_files: list[Path] = []
    gpu_stats_dir: Path | None = None
    kafka: KafkaSettings = KafkaSettings()
    log_fields: LogFields | None = None
    topics: dict[str, SourceOptions] = {}
    retention: RetentionSettings = RetentionSettings()
    collect: CollectSettings = CollectSettings()
    notify: NotifySettings = NotifySettings()
    checks: dict[CheckName, CheckSettings] = {}
    check_partition: str = "checks"
    remediation: RemediationSettings = RemediationSettings()
    web: WebSettings = WebSettings()

    @property
    def display_zone(self) -> tzinfo:
        """The zone in which times are shown, and typed."""
        name = self.display_timezone or self.timezone
        return zone_named(name) if name else get_localzone()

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


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as UTF-8 TOML: {error}") from None


def validated(model: type[T], data: Any, what: str) -> T:
    try:
        return TypeAdapter(model).validate_python(data)
    except ValidationError as error:
        raise InputError(f"{what}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """Names each field and what is wrong with it, and leaves out the value, which may be a secret."""
    problems = (
        ": ".join(filter(None, (".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, "))))
        for item in error.errors()[:5]
    )
    return "; ".join(problems)
