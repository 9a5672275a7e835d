# Prometheus alert rules for pglsn_kafka. They expect a scrape job named pglsn_kafka.
groups:
  - name: pglsn_kafka
    rules:
      - alert: PglsnKafkaUnreachable
        expr: up{job="pglsn_kafka"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer, so no other alert can fire."

      - alert: PglsnKafkaBlocked
        expr: pglsn_kafka_state{state="blocked"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The relay of {{ $labels.database }} needs a person; see last_error in pglsn_kafka.stats."

      - alert: PglsnKafkaLauncherError
        expr: pglsn_kafka_launcher_error == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "pglsn_kafka.databases cannot be obeyed on {{ $labels.instance }}; see /healthz."

      # A relay that fails and restarts passes through other states, so go by the share of time.
      - alert: PglsnKafkaRetrying
        expr: avg_over_time(pglsn_kafka_state{state="retrying"}[5m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The relay of {{ $labels.database }} keeps failing; see last_error in pglsn_kafka.stats."

      - alert: PglsnKafkaLagging
        expr: pglsn_kafka_lag_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Events of {{ $labels.database }} have waited {{ $value | humanizeDuration }} for Kafka."

      - alert: PglsnKafkaTopicBehind
        expr: pglsn_kafka_topic_lag_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Events of {{ $labels.database }} for topic {{ $labels.topic }} have waited {{ $value | humanizeDuration }}; see problem in pglsn_kafka.topic_stats."

      # A table is stale for a moment before a snapshot starts by itself, and is then in state snapshot.
      - alert: PglsnKafkaCaptureStale
        expr: pglsn_kafka_capture_state{state="stale"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Topic {{ $labels.topic }} may differ from table {{ $labels.table }} in {{ $labels.database }}; see reason in pglsn_kafka.capture_stats."

      # Set this to about half of max_slot_wal_keep_size.
      - alert: PglsnKafkaRetainedWal
        expr: pglsn_kafka_retained_wal_bytes > 5 * 2^30
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The slot of {{ $labels.database }} retains {{ $value | humanize1024 }}B of WAL."

      - alert: PglsnKafkaDeadLetters
        expr: increase(pglsn_kafka_dead_letters_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Events of {{ $labels.database }} were not delivered; see pglsn_kafka.dead_letters."

      - alert: PglsnKafkaDeadLettersWaiting
        expr: pglsn_kafka_dead_letters_waiting > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} dead letters of {{ $labels.database }} wait to be retried or deleted."

      # A standby's relay waits too, but has no slot of its own to report.
      - alert: PglsnKafkaNotRelaying
        expr: >
          pglsn_kafka_state{state=~"paused|waiting"} == 1
          and ignoring (state) pglsn_kafka_retained_wal_bytes
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The relay of {{ $labels.database }} is {{ $labels.state }} while its slot holds WAL."

      - alert: PglsnKafkaRetentionStalled
        expr: pglsn_kafka_retention_state{state="running"} == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Retention of {{ $labels.table }} in {{ $labels.database }} is not running; see pglsn_kafka.retention_stats."

      - alert: PglsnKafkaUnlistedSlot
        expr: pglsn_kafka_unlisted_slots > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A database on {{ $labels.instance }} is not in pglsn_kafka.databases, but its slot holds WAL."
