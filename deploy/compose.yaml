# Kafka, ClickHouse, jobtrail and Grafana on one host, reachable on loopback only.
# Put the four secrets in deploy/.env. `openssl rand -hex 16` makes one that needs no escaping in a URL.
services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "kafka:19092", "--list"]
      interval: 15s
      start_period: 30s

  clickhouse:
    image: clickhouse/clickhouse-server:25.8
    restart: unless-stopped
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/jobtrail-users.xml:/etc/clickhouse-server/users.d/jobtrail-users.xml:ro
    environment:
      WRITER_PASSWORD: ${WRITER_PASSWORD:?set WRITER_PASSWORD}  # for ClickHouse's user jobtrail
      READER_PASSWORD: ${READER_PASSWORD:?set READER_PASSWORD}  # for ClickHouse's user jobtrail_reader
    healthcheck:
      test: ["CMD", "wget", "--quiet", "--spider", "http://127.0.0.1:8123/ping"]
      interval: 5s
      start_period: 30s

  jobtrail:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    stop_grace_period: 45s
    ports: ["127.0.0.1:8471:8471"]
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}
    environment:
      JOBTRAIL_DB: http://jobtrail:${WRITER_PASSWORD}@clickhouse:8123/jobtrail
      JOBTRAIL_KAFKA__BROKERS: kafka:19092
      # Slurm names its topics after the cluster, here alpha.
      JOBTRAIL_KAFKA__TOPICS: '["jobtrail-events", "alpha", "alpha-job-start", "dcgm", "syslog"]'
      JOBTRAIL_TIMEZONE: UTC
      JOBTRAIL_WEB__TOKEN: ${WEB_TOKEN:?set WEB_TOKEN}  # for jobtrail's pages

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [clickhouse]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/jobtrail.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/jobtrail.yaml:ro
      - ./grafana/dashboards:/etc/grafana/jobtrail:ro
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}  # for Grafana's user admin
      READER_PASSWORD: ${READER_PASSWORD}

volumes:
  kafka: {}
  clickhouse: {}
  grafana: {}
