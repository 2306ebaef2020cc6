-- The public views, which docs/sql.md describes. None of them needs FINAL.

-- How far the feeds have come. Stuck and provisional are judged by this, so that history reads as it did then.
-- A record dated days after its arrival comes from a broken clock.
CREATE OR REPLACE VIEW feed_clock AS
SELECT least(max(newest), now64(3, 'UTC')) AS time FROM arrivals WHERE day <= toDate(arrived) + 1;

-- Each field of the nested column is joined by name. Joining it whole reads all of it, which is five times slower.
CREATE OR REPLACE VIEW attempts AS
SELECT job_id,
    cluster, attempt, attempt_id, label, name, user, account, partition, state, nodes, submit, start, end,
    exit_code, failed_node, cancelled_by, gpu_count, time_limit_seconds, start_inferred,
    toBool(ifNull(stuck_after <= (SELECT time FROM feed_clock), 0)) AS stuck
FROM job_folds FINAL ARRAY JOIN
    attempts.cluster AS cluster, attempts.attempt AS attempt, attempts.attempt_id AS attempt_id,
    attempts.label AS label, attempts.name AS name, attempts.user AS user, attempts.account AS account,
    attempts.partition AS partition, attempts.state AS state, attempts.nodes AS nodes, attempts.submit AS submit,
    attempts.start AS start, attempts.end AS end, attempts.exit_code AS exit_code, attempts.failed_node AS failed_node,
    attempts.cancelled_by AS cancelled_by, attempts.gpu_count AS gpu_count,
    attempts.time_limit_seconds AS time_limit_seconds, attempts.start_inferred AS start_inferred,
    attempts.stuck_after AS stuck_after;

CREATE OR REPLACE VIEW verdicts AS
SELECT job_id, attempt_id,
    cause, blame, confidence, summary, next_step, culprit_node, culprit_gpu, culprit_gpu_uuid, culprit_pci,
    fault_time, signature, stalled_since, gpu_hours, gpu_hours_lost, missing_feeds, caveats, corrected_by, settles_at,
    toBool(ifNull(settles_at > (SELECT time FROM feed_clock), 1)) AS provisional
FROM job_results FINAL ARRAY JOIN attempts.attempt_id AS attempt_id, attempts.settles_at AS settles_at,
    attempts.verdict.cause AS cause, attempts.verdict.blame AS blame, attempts.verdict.confidence AS confidence,
    attempts.verdict.summary AS summary, attempts.verdict.next_step AS next_step,
    attempts.verdict.culprit_node AS culprit_node, attempts.verdict.culprit_gpu AS culprit_gpu,
    attempts.verdict.culprit_gpu_uuid AS culprit_gpu_uuid, attempts.verdict.culprit_pci AS culprit_pci,
    attempts.verdict.fault_time AS fault_time, attempts.verdict.signature AS signature,
    attempts.verdict.stalled_since AS stalled_since, attempts.verdict.gpu_hours AS gpu_hours,
    attempts.verdict.gpu_hours_lost AS gpu_hours_lost, attempts.verdict.missing_feeds AS missing_feeds,
    attempts.verdict.caveats AS caveats, attempts.verdict.corrected_by AS corrected_by;

-- The cause is null until the correlator has reached the attempt. What it said of a running one does not outlive its end.
CREATE OR REPLACE VIEW jobs AS
SELECT a.*, nullIf(v.cause, '') AS cause, nullIf(v.blame, '') AS blame, nullIf(v.confidence, '') AS confidence,
    v.summary AS summary, v.culprit_node AS culprit_node, v.culprit_gpu AS culprit_gpu,
    v.culprit_gpu_uuid AS culprit_gpu_uuid, v.culprit_pci AS culprit_pci, v.fault_time AS fault_time,
    v.signature AS signature, v.stalled_since AS stalled_since, v.gpu_hours AS gpu_hours,
    v.gpu_hours_lost AS gpu_hours_lost, toBool(v.stalled_since IS NOT NULL AND a.state = 'RUNNING') AS stalled,
    toBool(v.provisional OR v.cause = '') AS provisional
FROM attempts AS a LEFT JOIN verdicts AS v
    ON a.job_id = v.job_id AND a.attempt_id = v.attempt_id AND isNull(a.end) = isNull(v.settles_at);

CREATE OR REPLACE VIEW job_transitions AS
SELECT job_id, cluster, attempt, attempt_id, step,
    t.time AS time, t.event AS event, t.from_state AS from_state, t.to_state AS to_state, t.accepted AS accepted,
    t.inferred AS inferred, t.source AS source, t.detail AS detail
FROM (
    SELECT job_id, cluster, attempt, attempt_id, transitions FROM job_folds FINAL ARRAY JOIN attempts.cluster AS cluster,
        attempts.attempt AS attempt, attempts.attempt_id AS attempt_id, attempts.transitions AS transitions
)
ARRAY JOIN transitions AS t, arrayEnumerate(transitions) AS step;

CREATE OR REPLACE VIEW job_allocations AS
SELECT job_id, cluster, attempt, attempt_id,
    n.node AS node, n.host AS host, n.start AS start, n.end AS end, n.gpu_indices AS gpu_indices,
    n.gpu_uuids AS gpu_uuids
FROM (
    SELECT job_id, cluster, attempt, attempt_id, allocations FROM job_folds FINAL ARRAY JOIN attempts.cluster AS cluster,
        attempts.attempt AS attempt, attempts.attempt_id AS attempt_id, attempts.allocations AS allocations
)
ARRAY JOIN allocations AS n;

CREATE OR REPLACE VIEW job_evidence AS
SELECT job_id, attempt_id,
    e.node AS node, e.section AS section, e.phase AS phase, e.holding AS holding, e.time AS time,
    e.last_time AS last_time, e.count AS count, e.origin AS origin, e.category AS category, e.severity AS severity,
    e.signature AS signature, e.role AS role, e.cause AS cause, e.summary AS summary, e.message AS message,
    e.program AS program, e.code AS code, e.gpu AS gpu, e.gpu_uuid AS gpu_uuid, e.pci AS pci,
    e.recovered AS recovered, e.spread AS spread, e.rank AS rank, e.ruled_out AS ruled_out
FROM (
    SELECT job_id, attempt_id, evidence FROM job_results FINAL
    ARRAY JOIN attempts.attempt_id AS attempt_id, attempts.evidence AS evidence
)
ARRAY JOIN evidence AS e;

CREATE OR REPLACE VIEW job_gpu_stats AS
SELECT job_id, attempt_id,
    g.node AS node, g.gpu AS gpu, g.gpu_uuid AS gpu_uuid, g.pci AS pci, g.holding AS holding, g.samples AS samples,
    g.util_mean AS util_mean, g.util_max AS util_max, g.memory_max_mib AS memory_max_mib,
    g.power_mean_watts AS power_mean_watts, g.temperature_max_celsius AS temperature_max_celsius,
    g.clock_mean_mhz AS clock_mean_mhz, g.energy_joules AS energy_joules
FROM (
    SELECT job_id, attempt_id, gpu_stats FROM job_results FINAL
    ARRAY JOIN attempts.attempt_id AS attempt_id, attempts.gpu_stats AS gpu_stats
)
ARRAY JOIN gpu_stats AS g;

CREATE OR REPLACE VIEW job_daily_checks AS
SELECT job_id, attempt_id,
    c.node AS node, c.program AS program, c.status AS status, c.events AS events
FROM (
    SELECT job_id, attempt_id, daily_checks FROM job_results FINAL
    ARRAY JOIN attempts.attempt_id AS attempt_id, attempts.daily_checks AS daily_checks
)
ARRAY JOIN daily_checks AS c;

CREATE OR REPLACE VIEW node_history AS
SELECT host, step,
    c.cluster AS cluster, c.node AS node, c.time AS time, c.from_state AS from_state, c.state AS state,
    c.slurm_state AS slurm_state, c.reason AS reason, c.actor AS actor, c.source AS source
FROM node_folds FINAL ARRAY JOIN changes AS c, arrayEnumerate(changes) AS step;

-- Episodes are stored by bucket. This joins those that run on into the next one.
CREATE OR REPLACE VIEW health_events AS
SELECT cluster, host, host AS node, min(e.time) AS time, max(e.last_time) AS last_time, sum(e.count) AS count,
    e.origin AS origin, e.severity AS severity, e.signature AS signature, e.summary AS summary, e.gpu AS gpu,
    e.pci AS pci, e.subject AS subject, argMin(e.category, e.time) AS category, argMin(e.role, e.time) AS role,
    argMin(e.cause, e.time) AS cause, argMin(e.message, e.time) AS message, argMin(e.program, e.time) AS program,
    argMin(e.code, e.time) AS code, argMin(e.gpu_uuid, e.time) AS gpu_uuid, max(e.shared) AS shared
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
SELECT cluster, host, host AS node, nullIf(s.gpu, -1) AS gpu, uuid AS gpu_uuid, pci, part, hpc_job, metric, time,
    milli / 1000 AS value
FROM sample_facts AS s FINAL;

-- Identical lines count as often as they stand in the source that has the most of them.
CREATE OR REPLACE VIEW log_lines AS
SELECT cluster, host, host AS node, time, program, message, max(copies) AS count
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
