-- The public views, which docs/sql.md describes. None of them needs FINAL.

-- How far the feeds have come. Stuck and provisional are judged by this, so that history reads as it did then.
CREATE OR REPLACE VIEW feed_clock AS
SELECT least(max(newest), now64(3, 'UTC')) AS time FROM arrivals;

CREATE OR REPLACE VIEW attempts AS
SELECT job_id, a.cluster AS cluster, a.attempt AS attempt, a.attempt_id AS attempt_id,
    a.label AS label, a.name AS name, a.user AS user, a.account AS account, a.partition AS partition,
    a.state AS state, a.nodes AS nodes, a.submit AS submit, a.start AS start, a.end AS end,
    a.exit_code AS exit_code, a.failed_node AS failed_node, a.cancelled_by AS cancelled_by,
    a.gpu_count AS gpu_count, a.time_limit AS time_limit, a.start_inferred AS start_inferred,
    toBool(ifNull(a.stuck_after <= (SELECT time FROM feed_clock), 0)) AS stuck
FROM job_folds FINAL ARRAY JOIN attempts AS a;

CREATE OR REPLACE VIEW verdicts AS
SELECT job_id, r.attempt_id AS attempt_id,
    r.verdict.cause AS cause, r.verdict.blame AS blame, r.verdict.confidence AS confidence,
    r.verdict.summary AS summary, r.verdict.next_step AS next_step, r.verdict.culprit_node AS culprit_node,
    r.verdict.culprit_gpu AS culprit_gpu, r.verdict.culprit_gpu_uuid AS culprit_gpu_uuid,
    r.verdict.culprit_pci AS culprit_pci, r.verdict.fault_time AS fault_time, r.verdict.signature AS signature,
    r.verdict.stalled_since AS stalled_since, r.verdict.gpu_hours_lost AS gpu_hours_lost,
    r.verdict.missing_feeds AS missing_feeds, r.verdict.caveats AS caveats, r.verdict.corrected_by AS corrected_by,
    toBool(ifNull(r.settles_at > (SELECT time FROM feed_clock), 1)) AS provisional
FROM job_results FINAL ARRAY JOIN attempts AS r;

-- An attempt that the correlator has not reached yet has a null cause.
CREATE OR REPLACE VIEW jobs AS
SELECT a.*, nullIf(v.cause, '') AS cause, nullIf(v.blame, '') AS blame, nullIf(v.confidence, '') AS confidence,
    v.summary AS summary, v.culprit_node AS culprit_node, v.culprit_gpu AS culprit_gpu,
    v.culprit_gpu_uuid AS culprit_gpu_uuid, v.culprit_pci AS culprit_pci, v.fault_time AS fault_time,
    v.signature AS signature, v.stalled_since AS stalled_since, v.gpu_hours_lost AS gpu_hours_lost,
    toBool(v.stalled_since IS NOT NULL AND a.state = 'RUNNING') AS stalled,
    toBool(v.provisional OR v.cause = '') AS provisional
FROM attempts AS a LEFT JOIN verdicts AS v ON a.job_id = v.job_id AND a.attempt_id = v.attempt_id;

CREATE OR REPLACE VIEW job_transitions AS
SELECT job_id, a.cluster AS cluster, a.attempt AS attempt, a.attempt_id AS attempt_id, step,
    t.time AS time, t.event AS event, t.from_state AS from_state, t.to_state AS to_state, t.accepted AS accepted,
    t.inferred AS inferred, t.source AS source, t.detail AS detail
FROM (SELECT job_id, a FROM job_folds FINAL ARRAY JOIN attempts AS a)
ARRAY JOIN a.transitions AS t, arrayEnumerate(a.transitions) AS step;

CREATE OR REPLACE VIEW job_allocations AS
SELECT job_id, a.cluster AS cluster, a.attempt AS attempt, a.attempt_id AS attempt_id,
    n.node AS node, n.host AS host, n.start AS start, n.end AS end, n.gpu_indices AS gpu_indices,
    n.gpu_uuids AS gpu_uuids
FROM (SELECT job_id, a FROM job_folds FINAL ARRAY JOIN attempts AS a)
ARRAY JOIN a.allocations AS n;

CREATE OR REPLACE VIEW job_evidence AS
SELECT job_id, r.attempt_id AS attempt_id,
    e.node AS node, e.section AS section, e.phase AS phase, e.holding AS holding, e.time AS time,
    e.last_time AS last_time, e.count AS count, e.origin AS origin, e.category AS category, e.severity AS severity,
    e.signature AS signature, e.role AS role, e.cause AS cause, e.summary AS summary, e.message AS message,
    e.program AS program, e.code AS code, e.gpu AS gpu, e.gpu_uuid AS gpu_uuid, e.pci AS pci,
    e.recovered AS recovered, e.spread AS spread, e.rank AS rank, e.ruled_out AS ruled_out
FROM (SELECT job_id, r FROM job_results FINAL ARRAY JOIN attempts AS r)
ARRAY JOIN r.evidence AS e;

CREATE OR REPLACE VIEW job_gpu_stats AS
SELECT job_id, r.attempt_id AS attempt_id,
    g.node AS node, g.gpu AS gpu, g.gpu_uuid AS gpu_uuid, g.pci AS pci, g.holding AS holding, g.samples AS samples,
    g.util_mean AS util_mean, g.util_max AS util_max, g.memory_max_mib AS memory_max_mib,
    g.power_mean_watts AS power_mean_watts, g.temperature_max AS temperature_max,
    g.clock_mean_mhz AS clock_mean_mhz, g.energy_joules AS energy_joules
FROM (SELECT job_id, r FROM job_results FINAL ARRAY JOIN attempts AS r)
ARRAY JOIN r.gpu_stats AS g;

CREATE OR REPLACE VIEW job_daily_checks AS
SELECT job_id, r.attempt_id AS attempt_id,
    c.node AS node, c.program AS program, c.status AS status, c.events AS events
FROM (SELECT job_id, r FROM job_results FINAL ARRAY JOIN attempts AS r)
ARRAY JOIN r.daily_checks AS c;

CREATE OR REPLACE VIEW node_history AS
SELECT host, step,
    c.cluster AS cluster, c.node AS node, c.time AS time, c.from_state AS from_state, c.state AS state,
    c.slurm_state AS slurm_state, c.reason AS reason, c.actor AS actor, c.source AS source
FROM node_folds FINAL ARRAY JOIN changes AS c, arrayEnumerate(changes) AS step;

-- Episodes are stored by bucket. This joins those that run on into the next one.
CREATE OR REPLACE VIEW health_events AS
SELECT cluster, host AS node, min(e.time) AS time, max(e.last_time) AS last_time, sum(e.count) AS count,
    e.origin AS origin, e.severity AS severity, e.signature AS signature, e.summary AS summary, e.gpu AS gpu,
    e.pci AS pci, e.subject AS subject, argMin(e.category, e.time) AS category, argMin(e.role, e.time) AS role,
    argMin(e.cause, e.time) AS cause, argMin(e.message, e.time) AS message, argMin(e.program, e.time) AS program,
    argMin(e.code, e.time) AS code, argMin(e.gpu_uuid, e.time) AS gpu_uuid
FROM (
    SELECT cluster, host, e, kind, sum(opens) OVER (PARTITION BY host, kind ORDER BY e.time) AS episode
    FROM (
        SELECT cluster, host, e,
            (cluster, e.origin, e.signature, e.summary, e.severity, e.pci, ifNull(e.gpu, -1), e.subject, e.job) AS kind,
            e.time > lagInFrame(e.last_time) OVER (PARTITION BY host, kind ORDER BY e.time) + INTERVAL 120 SECOND AS opens
        FROM node_buckets FINAL ARRAY JOIN events AS e
    )
)
GROUP BY cluster, host, kind, episode, origin, severity, signature, summary, gpu, pci, subject;

CREATE OR REPLACE VIEW samples AS
SELECT cluster, host AS node, nullIf(s.gpu, -1) AS gpu, uuid AS gpu_uuid, pci, part, hpc_job, metric, time,
    milli / 1000 AS value
FROM sample_facts AS s FINAL;

-- Identical lines count as often as they stand in the source that has the most of them.
CREATE OR REPLACE VIEW log_lines AS
SELECT cluster, host AS node, time, program, message, max(copies) AS count
FROM (
    SELECT cluster, host, time, program, message, uniqExact(partition, position, line) AS copies
    FROM log_facts GROUP BY cluster, host, time, program, message, source
)
GROUP BY cluster, host, time, program, message;

CREATE OR REPLACE VIEW dead_letters AS
SELECT origin, partition, position, sent, reason, size, base64Decode(d.payload) AS payload
FROM dead_letter_facts AS d FINAL WHERE NOT resolved;

CREATE OR REPLACE VIEW skipped_messages AS
SELECT source, rule, sum(in_partition) AS messages
FROM (
    SELECT source, rule, groupBitmapMerge(messages) AS in_partition FROM skip_facts GROUP BY source, partition, rule
)
GROUP BY source, rule;
