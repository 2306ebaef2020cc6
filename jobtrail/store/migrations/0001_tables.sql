-- Every statement here is safe to repeat, so a migration that was cut short is simply run again.
-- migrate.py adds the settings that every table has, and makes them replicated in a replicated database.
-- Tables are private. Read the views of the next migration, which hide repeats and replaced rows.

-- Facts: stored as they come. Each sort key is a natural key, so a replay adds nothing.

CREATE TABLE IF NOT EXISTS job_event_facts (
    job_id UInt64,
    time DateTime64(3, 'UTC'),
    source LowCardinality(String),
    array_job_id UInt64,
    array_task_id Int64,
    names_task_only Bool,
    payload String CODEC(ZSTD(1)),
    INDEX by_array array_job_id TYPE minmax
) ENGINE = ReplacingMergeTree PRIMARY KEY job_id ORDER BY (job_id, sipHash64(payload))
SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS node_event_facts (
    cluster LowCardinality(String),
    node LowCardinality(String),
    host LowCardinality(String),
    time DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    source LowCardinality(String),
    slurm_state LowCardinality(String),
    reason String CODEC(ZSTD(1)),
    actor LowCardinality(String)
) ENGINE = ReplacingMergeTree PRIMARY KEY (host, time)
ORDER BY (host, time, cluster, node, source, slurm_state, reason, actor);

CREATE TABLE IF NOT EXISTS sample_facts (
    cluster LowCardinality(String) CODEC(ZSTD(1)),
    host LowCardinality(String) CODEC(ZSTD(1)),
    gpu Int16 CODEC(ZSTD(1)),
    uuid LowCardinality(String) CODEC(ZSTD(1)),
    pci LowCardinality(String) CODEC(ZSTD(1)),
    part LowCardinality(String) CODEC(ZSTD(1)),
    hpc_job LowCardinality(String) CODEC(ZSTD(1)),
    metric LowCardinality(String) CODEC(ZSTD(1)),
    time DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    milli Int64 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree PARTITION BY toDate(time) PRIMARY KEY (toStartOfHour(time), host)
ORDER BY (toStartOfHour(time), host, gpu, metric, time, cluster, uuid, part, hpc_job, milli);

CREATE TABLE IF NOT EXISTS log_facts (
    cluster LowCardinality(String),
    host LowCardinality(String),
    time DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    program LowCardinality(String),
    message String CODEC(ZSTD(1)),
    source LowCardinality(String),
    partition Int32 CODEC(ZSTD(1)),
    position UInt64 CODEC(Delta, ZSTD(1)),
    line UInt32 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree PARTITION BY toDate(time) PRIMARY KEY (toStartOfHour(time), host, time)
ORDER BY (toStartOfHour(time), host, time, cluster, source, partition, position, line, cityHash64(message));

CREATE TABLE IF NOT EXISTS output_facts (
    cluster String,
    job_id UInt64,
    array_task_id Nullable(UInt64),
    position UInt64,
    message String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree PRIMARY KEY job_id
ORDER BY (job_id, ifNull(array_task_id + 1, 0), cluster, position, cityHash64(message));

CREATE TABLE IF NOT EXISTS correction_facts (
    job_id UInt64,
    cluster String,
    during DateTime64(3, 'UTC'),
    made DateTime64(3, 'UTC'),
    author String,
    cause String,
    node Nullable(String),
    gpu Nullable(UInt16),
    note String
) ENGINE = ReplacingMergeTree ORDER BY (job_id, made, author);

-- `payload` is base64, because a message need not be text.
CREATE TABLE IF NOT EXISTS dead_letter_facts (
    source String,
    partition Int32,
    position UInt64,
    digest String,
    origin String,
    options String,
    sent Nullable(DateTime64(3, 'UTC')),
    reason String,
    size UInt64,
    payload String CODEC(ZSTD(1)),
    resolved UInt8
) ENGINE = ReplacingMergeTree(resolved) ORDER BY (source, partition, position, digest);

-- Sets of positions, so that a message that is skipped twice counts once.
CREATE TABLE IF NOT EXISTS skip_facts (
    source String,
    partition Int32,
    rule String,
    positions Array(UInt64) EPHEMERAL,
    stretch UInt64 DEFAULT bitShiftRight(positions[1], 20),
    messages AggregateFunction(groupBitmap, UInt64) DEFAULT bitmapBuild(positions)
) ENGINE = AggregatingMergeTree ORDER BY (source, partition, rule, stretch);

-- Bookkeeping.

-- Owed work. A mark is acknowledged by a second row with the same id and `done` set.
CREATE TABLE IF NOT EXISTS marks (
    id String,
    kind LowCardinality(String),
    bucket UInt32,
    hosts Array(LowCardinality(String)),
    job_ids Array(UInt64),
    newest Nullable(DateTime64(3, 'UTC')),
    done UInt8,
    written DateTime('UTC') DEFAULT now()
) ENGINE = ReplacingMergeTree(done) ORDER BY id
TTL written + INTERVAL 6 HOUR DELETE WHERE done = 1;

CREATE TABLE IF NOT EXISTS arrivals (
    kind LowCardinality(String),
    day Date,
    newest SimpleAggregateFunction(max, DateTime64(3, 'UTC')),
    arrived SimpleAggregateFunction(max, DateTime('UTC'))
) ENGINE = AggregatingMergeTree ORDER BY (kind, day);

CREATE MATERIALIZED VIEW IF NOT EXISTS arrivals_from_marks TO arrivals AS
SELECT kind, toDate(event_time) AS day, max(event_time) AS newest, max(written) AS arrived
FROM (SELECT kind, assumeNotNull(newest) AS event_time, written FROM marks WHERE newest IS NOT NULL)
GROUP BY kind, day;

CREATE TABLE IF NOT EXISTS consumer_positions (
    consumer_group String,
    topic String,
    partition Int32,
    position UInt64,
    end_offset UInt64,
    problem String,
    seen DateTime64(3, 'UTC')
) ENGINE = ReplacingMergeTree(seen) ORDER BY (consumer_group, topic, partition);

CREATE TABLE IF NOT EXISTS offset_gaps (
    topic String,
    partition Int32,
    expected UInt64,
    found UInt64
) ENGINE = ReplacingMergeTree ORDER BY (topic, partition, expected);

CREATE TABLE IF NOT EXISTS expired_days (
    origin String,
    day UInt32
) ENGINE = ReplacingMergeTree ORDER BY (origin, day);

CREATE TABLE IF NOT EXISTS outbox (
    id String,
    revision UInt32,
    fingerprint String,
    payload String,
    sent UInt8
) ENGINE = ReplacingMergeTree(sent) ORDER BY (id, revision);

-- Derived rows. Each is replaced whole; of two rows with one version, the later insert wins.

CREATE TABLE IF NOT EXISTS job_folds (
    job_id UInt64,
    version UInt64,
    first_time DateTime64(3, 'UTC'),
    last_time DateTime64(3, 'UTC'),
    hosts Array(LowCardinality(String)),
    attempts Array(Tuple(
        cluster String, job_id UInt64, attempt UInt32, attempt_id String, label String, name String, user String,
        account String, partition String, state String, nodes Array(String),
        submit Nullable(DateTime64(3, 'UTC')), start Nullable(DateTime64(3, 'UTC')),
        end Nullable(DateTime64(3, 'UTC')), exit_code Nullable(String), failed_node Nullable(String),
        cancelled_by Nullable(String), gpu_count Nullable(UInt32), time_limit_seconds Nullable(UInt64),
        sluids Array(String), start_inferred Bool, stuck_after Nullable(DateTime64(3, 'UTC')),
        allocations Array(Tuple(
            node String, host String, start DateTime64(3, 'UTC'), end Nullable(DateTime64(3, 'UTC')),
            gpu_indices Array(UInt16), gpu_uuids Array(String)
        )),
        transitions Array(Tuple(
            time DateTime64(3, 'UTC'), event String, from_state String, to_state String, accepted Bool,
            inferred Bool, source String, detail String
        ))
    )) CODEC(ZSTD(1)),
    INDEX by_time (first_time, last_time) TYPE minmax
) ENGINE = ReplacingMergeTree(version) ORDER BY job_id
SETTINGS index_granularity = 512;

CREATE TABLE IF NOT EXISTS node_folds (
    host String,
    version UInt64,
    changes Array(Tuple(
        cluster String, node String, time DateTime64(3, 'UTC'), from_state String, state String,
        slurm_state String, reason String, actor String, source String
    )) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(version) ORDER BY host
SETTINGS index_granularity = 256;

CREATE TABLE IF NOT EXISTS node_buckets (
    cluster LowCardinality(String),
    host LowCardinality(String),
    origin LowCardinality(String),
    bucket UInt32 CODEC(Delta, ZSTD(1)),
    version UInt64 CODEC(ZSTD(1)),
    records UInt64 CODEC(ZSTD(1)),
    covers Bool,
    last_time DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    events Array(Tuple(
        time DateTime64(3, 'UTC'), last_time DateTime64(3, 'UTC'), since Nullable(DateTime64(3, 'UTC')),
        count UInt64, origin String, signature String, category String, severity String, role String,
        cause String, summary String, message String, action String, program String, code Nullable(UInt32),
        gpu Nullable(UInt16), gpu_uuid String, pci String, subject String, job String, waited Nullable(UInt32),
        shared Bool
    )) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(version) PARTITION BY intDiv(bucket, 2419200)
ORDER BY (intDiv(bucket, 86400), host, origin, bucket, cluster)
SETTINGS index_granularity = 2048;

-- Values are times 1,000, and -1 where a GPU had no sample at that second. The version is the number of
-- values, so a straggler that arrives after the raw samples have expired cannot replace a full row.
CREATE TABLE IF NOT EXISTS gpu_series (
    cluster LowCardinality(String),
    host LowCardinality(String),
    gpu Int16,
    uuid LowCardinality(String),
    bucket UInt32 CODEC(Delta, ZSTD(1)),
    version UInt32 CODEC(ZSTD(1)),
    pci LowCardinality(String),
    labels Array(Tuple(job String, first UInt32, last UInt32)) CODEC(ZSTD(1)),
    times Array(UInt32) CODEC(Delta, ZSTD(1)),
    util Array(Int64) CODEC(Delta, ZSTD(1)),
    power Array(Int64) CODEC(Delta, ZSTD(1)),
    temperature Array(Int64) CODEC(Delta, ZSTD(1)),
    memory_used Array(Int64) CODEC(Delta, ZSTD(1)),
    sm_clock Array(Int64) CODEC(Delta, ZSTD(1)),
    energy Array(Int64) CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree(version) PARTITION BY intDiv(bucket, 604800)
ORDER BY (intDiv(bucket, 21600), host, gpu, uuid, bucket, cluster)
SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS log_templates (
    cluster LowCardinality(String),
    host LowCardinality(String),
    bucket UInt32 CODEC(Delta, ZSTD(1)),
    template UInt64 CODEC(ZSTD(1)),
    program LowCardinality(String),
    message String CODEC(ZSTD(1)),
    first DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    last DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    count UInt64 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(count) PARTITION BY intDiv(bucket, 2419200)
ORDER BY (intDiv(bucket, 86400), host, bucket, template, cluster);

-- The buckets in which anything in the fleet printed a template. Template 0 stands for any log line, and 1
-- for any node event.
CREATE TABLE IF NOT EXISTS sightings (
    template UInt64,
    bucket UInt32 CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree ORDER BY (template, bucket);

CREATE TABLE IF NOT EXISTS job_results (
    job_id UInt64,
    version UInt64,
    first_time DateTime64(3, 'UTC'),
    last_time DateTime64(3, 'UTC'),
    awaits_log_history Bool,
    awaits_node_events Bool,
    attempts Array(Tuple(
        attempt_id String,
        verdict Tuple(
            cause String, blame String, confidence String, summary String, next_step String,
            culprit_node Nullable(String), culprit_gpu Nullable(UInt16), culprit_gpu_uuid Nullable(String),
            culprit_pci Nullable(String), fault_time Nullable(DateTime64(3, 'UTC')), signature String,
            stalled_since Nullable(DateTime64(3, 'UTC')), gpu_hours Float64, gpu_hours_lost Float64,
            missing_feeds Array(String), caveats Array(String), corrected_by Nullable(String)
        ),
        settles_at Nullable(DateTime64(3, 'UTC')),
        evidence Array(Tuple(
            time DateTime64(3, 'UTC'), last_time DateTime64(3, 'UTC'), since Nullable(DateTime64(3, 'UTC')),
            count UInt64, origin String, signature String, category String, severity String, role String,
            cause String, summary String, message String, action String, program String, code Nullable(UInt32),
            gpu Nullable(UInt16), gpu_uuid String, pci String, subject String, job String,
            waited Nullable(UInt32), shared Bool, node String, section String, phase String, holding String,
            recovered Nullable(DateTime64(3, 'UTC')), spread UInt32, rank Nullable(UInt32), ruled_out String
        )),
        gpu_stats Array(Tuple(
            node String, gpu Nullable(UInt16), gpu_uuid String, pci String, holding String, samples UInt64,
            util_mean Nullable(Float64), util_max Nullable(Float64), memory_max_mib Nullable(Float64),
            power_mean_watts Nullable(Float64), temperature_max_celsius Nullable(Float64),
            clock_mean_mhz Nullable(Float64), energy_joules Nullable(Float64)
        )),
        daily_checks Array(Tuple(
            node String, program String, status String, events UInt64
        ))
    )) CODEC(ZSTD(1)),
    INDEX by_time (first_time, last_time) TYPE minmax
) ENGINE = ReplacingMergeTree(version) ORDER BY job_id
SETTINGS index_granularity = 512;
