CREATE TABLE IF NOT EXISTS check_facts (
    check LowCardinality(String),
    cluster LowCardinality(String),
    node LowCardinality(String),
    host LowCardinality(String),
    time DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    result LowCardinality(String),
    summary String CODEC(ZSTD(1)),
    shared Bool,
    measurements Map(String, Float64) CODEC(ZSTD(1)),
    gpu_model LowCardinality(String),
    node_count UInt32,
    message_bytes UInt64
) ENGINE = ReplacingMergeTree ORDER BY (check, host, time, cluster, result, cityHash64(summary));

CREATE TABLE IF NOT EXISTS node_action_facts (
    id String,
    time DateTime64(3, 'UTC'),
    node String,
    host String,
    action LowCardinality(String),
    reason String,
    actor String,
    check String,
    starts Nullable(DateTime64(3, 'UTC')),
    ends Nullable(DateTime64(3, 'UTC')),
    outcome String,
    finished UInt8 MATERIALIZED outcome != ''
) ENGINE = ReplacingMergeTree(finished) ORDER BY (id, time);

CREATE TABLE IF NOT EXISTS fabric_facts (
    device String,
    time DateTime64(3, 'UTC'),
    settings Map(String, String) CODEC(ZSTD(1)),
    differences Array(String)
) ENGINE = ReplacingMergeTree ORDER BY (device, time);

CREATE OR REPLACE VIEW check_runs AS
SELECT check, cluster, node, host, time, result, summary, shared, measurements, gpu_model, node_count, message_bytes
FROM check_facts FINAL;

CREATE OR REPLACE VIEW node_actions AS
SELECT id, time, node, host, action, reason, actor, check, starts, ends, outcome FROM node_action_facts FINAL;
