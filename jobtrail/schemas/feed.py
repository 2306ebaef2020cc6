"""The jobtrail event feed: what `collect`, hooks and scheduler bridges publish. One JSON object a message."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
)
from pydantic.alias_generators import to_camel

from jobtrail.schemas.checks import Result
from jobtrail.schemas.hosts import MAX_NODES
from jobtrail.schemas.settings import CheckName
from jobtrail.schemas.times import to_utc

Time = Annotated[AwareDatetime, AfterValidator(to_utc)]
Count = Annotated[int, Field(ge=0, lt=2**32)]
GpuIndex = Annotated[int, Field(ge=0, lt=1000)]
Hosts = Annotated[str | list[str], Field(description="A host list such as gpu-[001-002], or an array of names")]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else str(value).split(",")


class _Message(BaseModel):
    # Unknown keys are ignored, so that a newer producer can add some.
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    time: Time
    cluster: str = ""
    source: Literal["feed", "accounting", "snapshot"] = Field(
        default="feed", description="Sets the precedence where feeds disagree. Leave it out in a hook or a bridge"
    )


class HeldGpus(BaseModel):
    node: str
    indices: list[GpuIndex] = []
    uuids: list[str] = []


class JobMessage(_Message):
    type: Literal[
        "JobSubmit",
        "JobStart",
        "STARTED",
        "JobSuspend",
        "JobResume",
        "JobResize",
        "JobEnd",
        "CANCEL",
        "JobGone",
        "JobGpus",
    ]
    job_id_list: Annotated[list[int | str], BeforeValidator(_as_list), Field(min_length=1, max_length=MAX_NODES)]
    status: str | None = Field(default=None, description="The Slurm state in which the job ended. JobEnd needs it")
    job_name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    nodes: Hosts = Field(default="", description="For JobResize, the nodes that the job held until then")
    submit_time: Time | None = Field(default=None, description="Tells the attempts of a requeued job apart")
    start_time: Time | None = None
    exit_code: str | int | None = Field(default=None, description="status:signal, or just the status")
    failed_node: str | None = None
    cancelled_by: str | None = None
    time_limit: Count | None = Field(default=None, description="Seconds")
    gpu_count: Count | None = None
    gpus: list[HeldGpus] = []
    sluid: str = ""
    array_job_id: Count | None = None
    array_task_id: Count | None = None
    het_job_id: Count | None = None
    het_job_offset: Count | None = None


class NodeMessage(_Message):
    type: Literal["NodeState"]
    node: Hosts
    state: str = Field(description="In Slurm's words, such as IDLE, MIXED+DRAIN or DOWN*")
    reason: str | None = None
    user: str = ""


class Heartbeat(_Message):
    type: Literal["Heartbeat"]


class CheckMessage(_Message):
    type: Literal["CheckResult"]
    check: CheckName
    node: Hosts
    result: Result
    summary: str = Field(default="", max_length=2000)
    shared: bool = Field(default=False, description="It tests a shared service, so it never drains a node")
    measurements: dict[str, FiniteFloat] = {}
    gpu_model: str = ""
    message_bytes: Annotated[int, Field(ge=0, lt=2**53)] = 0


FeedMessage = JobMessage | NodeMessage | CheckMessage | Heartbeat
FEED: TypeAdapter[FeedMessage] = TypeAdapter(Annotated[FeedMessage, Field(discriminator="type")])
