import math
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtrail.ingest.samples import NO_VALUE, UNKNOWN_METRIC
from tests.support.messages import T0, decode, encoded, sample, samples_in
from tests.support.recordings import SAMPLES


def skips(facts):
    return {rule: positions for (_, _, rule), positions in facts.skipped.items()}


@pytest.mark.parametrize(
    "name",
    [
        "prometheus_kafka_adapter.jsonl",
        "telegraf_prometheus_v1.jsonl",
        "telegraf_prometheus_v2.jsonl",
        "telegraf_influx.lp",
        "telegraf_json_batch.json",
    ],
)
def test_every_route_gives_the_same_sample(name):
    facts = decode(*(SAMPLES / name).read_bytes().splitlines(keepends=name.startswith("telegraf")))
    first, second = samples_in(facts)[:2]
    assert not facts.dead_letters
    assert (first["host"], first["gpu"], first["pci"], first["hpc_job"]) == ("gpu-node-01", 0, "0000:1b:00", "4242")
    assert (first["uuid"], first["time"].timestamp()) == ("GPU-00000000-0000-4000-8000-000000000001", 1772446530)
    assert [(one["metric"], one["value"]) for one in (first, second)] == [("util", 100), ("power", 631.95)]


def test_old_and_new_names_meet_in_one_unit():
    facts = decode(
        *(
            sample("n1", 0, *pair)
            for pair in [("GPU_UTIL_RATIO", 55), ("BOARD_POWER_WATTS", 9), ("TOTAL_ENERGY_CONSUMPTION", 5e12)]
        )
    )
    assert [(one["metric"], one["value"]) for one in samples_in(facts)] == [("util", 55), ("power", 9), ("energy", 5e9)]


@pytest.mark.parametrize(
    ("name", "metric", "value"),
    [
        ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", "engine_active", 100),
        ("DCGM_FI_PROF_SM_UTIL_RATIO", "sm_active", 100),
        ("DCGM_FI_PROF_SM_OCCUPANCY_RATIO", "sm_occupancy", 100),
        ("DCGM_FI_PROF_TENSOR_UTIL_RATIO", "tensor_active", 100),
        ("DCGM_FI_PROF_DRAM_UTIL_RATIO", "dram_active", 100),
        ("DCGM_FI_DEV_NVLINK_THROUGHPUT_TOTAL", "nvlink_bandwidth", 1),
        ("DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_TOTAL", "nvlink_data_errors", 1),
        ("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_TOTAL", "nvlink_flit_errors", 1),
        ("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_TOTAL", "nvlink_recoveries", 1),
        ("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_TOTAL", "nvlink_replays", 1),
        ("DCGM_FI_DEV_PAGE_RETIRED_DBE_TOTAL", "rows_remapped_uncorrectable", 1),
        ("DCGM_FI_DEV_PAGE_RETIRED_SBE_TOTAL", "rows_remapped_correctable", 1),
        ("DCGM_FI_DEV_PAGE_RETIRED_PENDING", "row_remap_pending", 1),
    ],
)
def test_the_names_of_dcgm_4_6(name, metric, value):
    facts = decode(f"{name},host=n1,gpu=0 gauge=1 1772445600")
    assert [(one["metric"], one["value"]) for one in samples_in(facts)] == [(metric, value)]


def test_what_is_left_out_is_counted_by_rule():
    blank = 9223372036854775794
    facts = decode(
        *(
            sample("n1", 0, *pair)
            for pair in [("NEW", 1), ("GPU_UTIL", "NaN"), ("TOTAL_ENERGY_CONSUMPTION", blank), ("GPU_TEMP", 5)]
        )
    )
    assert skips(facts) == {UNKNOWN_METRIC: [0], NO_VALUE: [1, 2]}
    assert len(samples_in(facts)) == 1


@pytest.mark.parametrize(
    "stamp", [1772445600, 1772445600000, 1772445600000000, 1772445600000000000, "2026-03-02T11:00:00+01:00"]
)
def test_telegrafs_timestamp_can_be_in_any_unit(stamp):
    [row] = samples_in(
        decode({"name": "DCGM_FI_DEV_GPU_UTIL", "fields": {"gauge": 1}, "tags": {"host": "n1"}, "timestamp": stamp})
    )
    assert row["time"] == T0


def test_the_scrape_target_beats_the_agents_host_and_a_site_can_name_its_own_label():
    tags = {"host": "monitor", "url": "http://n7.example.org:9400/metrics", "node": "n8"}
    message = {"name": "DCGM_FI_DEV_GPU_UTIL", "fields": {"gauge": 1}, "tags": tags, "timestamp": 1772445600}
    assert [samples_in(decode(message, host_label=label))[0]["host"] for label in (None, "node")] == ["n7", "n8"]
    assert (
        samples_in(decode(sample("pod-x7", 0, "GPU_UTIL", 1, node_name="n8"), host_label="node_name"))[0]["host"]
        == "n8"
    )


BAD = [
    b"{",
    b"[" * 100_000,
    b'{"labels":{},"name":"DCGM_FI_DEV_GPU_UTIL","timestamp":"2026-03-02T10:00:00Z","value":"1"}',
    encoded(sample("n1", 0, "GPU_UTIL", "lots")),
    encoded(sample("n1", 0, "GPU_UTIL", 1) | {"timestamp": "1971-01-01T00:00:00Z"}),
    encoded(sample("n1", 0, "GPU_UTIL", 1) | {"timestamp": "2026-03-02T10:00:00"}),
    encoded(sample("n1", 0, "GPU_UTIL", 1)) * 2,
    encoded(sample("n1", 0, "GPU_UTIL", 1)).replace(b"n1", b"\xff1"),
]
LINES = st.builds(
    "DCGM_FI_DEV_GPU_UTIL,host=n1,hpc_job={} gauge={} {}".format,
    st.text('a1 ,="\\', max_size=4),
    st.sampled_from(["5", "5i", "5.5", "1e1", "-1", "t", "5,counter=6"]),
    st.sampled_from(["1772445600", "1772445600123456789\n", "5", ""]),
)
GOOD = st.builds(
    sample,
    st.text('abN.-é "\x1f', min_size=1),
    st.integers(0, 9),
    st.sampled_from(["GPU_UTIL", "NEW"]),
    st.floats(),
    st.integers(0, 3),
)


# The adapter's own spelling, which is read by columns.
AS_WRITTEN = st.builds(
    '{{"labels":{{"Hostname":"{0}","__name__":"{1}","gpu":{2}}},"name":"{1}","timestamp":"{3}","value":"{4}"}}'.format,
    st.text('ab.":,\\', min_size=1, max_size=3),
    st.sampled_from(["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_GPU_TEMP", "NEW"]),
    st.sampled_from(['"0"', '"0"', '"7"', "7", '"1"},"other":{"a":"b"']),
    st.sampled_from(["2026-03-02T10:00:00Z", "2026-03-02T10:00:00.25+02:00", "2026-03-02T10:00:00"]),
    st.sampled_from(["5", "-1.5", "1e+01", "NaN", "9" * 400]),
)


@given(
    st.lists(AS_WRITTEN, min_size=2, max_size=3)
    | st.lists(AS_WRITTEN | GOOD | LINES | st.sampled_from(BAD), min_size=1, max_size=8)
)
def test_a_batch_gives_what_its_messages_give_one_at_a_time(messages):
    together, alone = decode(*messages), list(map(decode, messages))
    assert sorted(map(str, samples_in(together))) == sorted(str(row) for facts in alone for row in samples_in(facts))
    assert sorted(letter.position for letter in together.dead_letters) == [
        n for n, facts in enumerate(alone) if facts.dead_letters
    ]


@pytest.mark.parametrize("bad", BAD, ids=range(len(BAD)))
def test_one_bad_message_costs_only_itself(bad):
    facts = decode(sample("n1", 0, "GPU_UTIL", 1), bad, sample("n1", 1, "GPU_UTIL", 2))
    assert sorted(row["value"] for row in samples_in(facts)) == [1, 2]
    assert [(letter.position, letter.payload) for letter in facts.dead_letters] == [(1, bad)]


@given(
    job=st.text('ab ,="é', min_size=1),
    value=st.integers(0, 100),
    suffix=st.sampled_from(["", "i", "u", ".0"]),
    note=st.none() | st.text('a ,="\\'),
)
def test_line_protocol_survives_its_own_escaping(job, value, suffix, note):
    tag = job.translate({ord(char): "\\" + char for char in " ,="})
    extra = "" if note is None else ',note="{}"'.format(note.replace("\\", "\\\\").replace('"', '\\"'))
    [row] = samples_in(
        decode(f"prometheus,host=n1,hpc_job={tag} DCGM_FI_DEV_GPU_UTIL={value}{suffix}{extra} 1772445600000000000\n")
    )
    assert (row["hpc_job"], row["time"]) == (job, T0)
    assert math.isclose(row["value"], value)


@pytest.mark.parametrize(
    "form",
    [
        "DCGM_FI_DEV_GPU_UTIL,Hostname=n1,gpu=0,note=%s gauge=1 1772445600",
        'DCGM_FI_DEV_GPU_UTIL{Hostname="n1",gpu="0",note="%s"} 1',
    ],
)
def test_long_labels_are_not_kept_in_memory(form):
    assert samples_in(decode(form % "short"))
    tracemalloc.start()
    try:
        for number in range(100):
            assert samples_in(decode(form % f"{number:020000}"))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 100 * 20_000 / 4
