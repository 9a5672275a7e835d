# promtool test rules alerts_test.yml
# Each rule is quiet at the first time and fires at the second.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="pglsn_kafka", instance="db:9938"}'
        values: 1x9 0x20
    alert_rule_test:
      - alertname: PglsnKafkaUnreachable
        eval_time: 14m
      - alertname: PglsnKafkaUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: pglsn_kafka, instance: "db:9938"}
            exp_annotations:
              summary: "db:9938 does not answer, so no other alert can fire."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_state{database="shop", state="blocked"}'
        values: 0x9 1x20
    alert_rule_test:
      - alertname: PglsnKafkaBlocked
        eval_time: 9m
      - alertname: PglsnKafkaBlocked
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, database: shop, state: blocked}
            exp_annotations:
              summary: "The relay of shop needs a person; see last_error in pglsn_kafka.stats."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_launcher_error{instance="db:9938"}'
        values: 0x9 1x20
    alert_rule_test:
      - alertname: PglsnKafkaLauncherError
        eval_time: 9m
      - alertname: PglsnKafkaLauncherError
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "db:9938"}
            exp_annotations:
              summary: "pglsn_kafka.databases cannot be obeyed on db:9938; see /healthz."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_state{database="shop", state="retrying"}'
        values: 0 0 1 1 0x5 1 1 1 1 0 1 1 1 1 0 1 1 1
    alert_rule_test:
      - alertname: PglsnKafkaRetrying
        eval_time: 9m
      - alertname: PglsnKafkaRetrying
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop, state: retrying}
            exp_annotations:
              summary: "The relay of shop keeps failing; see last_error in pglsn_kafka.stats."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_lag_seconds{database="shop"}'
        values: 0 300 0x7 120x20
    alert_rule_test:
      - alertname: PglsnKafkaLagging
        eval_time: 9m
      - alertname: PglsnKafkaLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop}
            exp_annotations:
              summary: "Events of shop have waited 2m 0s for Kafka."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_retained_wal_bytes{database="shop"}'
        values: 1073741824x9 6442450944x20
    alert_rule_test:
      - alertname: PglsnKafkaRetainedWal
        eval_time: 9m
      - alertname: PglsnKafkaRetainedWal
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, database: shop}
            exp_annotations:
              summary: "The slot of shop retains 6GiB of WAL."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_dead_letters_total{database="shop"}'
        values: 7x4 0x4 1x20
    alert_rule_test:
      - alertname: PglsnKafkaDeadLetters
        eval_time: 9m
      - alertname: PglsnKafkaDeadLetters
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop}
            exp_annotations:
              summary: "Events of shop were not delivered; see pglsn_kafka.dead_letters."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_dead_letters_waiting{database="shop"}'
        values: 0x9 3x80
    alert_rule_test:
      - alertname: PglsnKafkaDeadLettersWaiting
        eval_time: 60m
      - alertname: PglsnKafkaDeadLettersWaiting
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop}
            exp_annotations:
              summary: "3 dead letters of shop wait to be retried or deleted."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_state{database="shop", state="paused"}'
        values: 0x9 1x30
      - series: 'pglsn_kafka_retained_wal_bytes{database="shop"}'
        values: 1000x40
      - series: 'pglsn_kafka_state{database="standby", state="waiting"}'
        values: 1x40
    alert_rule_test:
      - alertname: PglsnKafkaNotRelaying
        eval_time: 20m
      - alertname: PglsnKafkaNotRelaying
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop, state: paused}
            exp_annotations:
              summary: "The relay of shop is paused while its slot holds WAL."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_unlisted_slots{instance="db:9938"}'
        values: 0x9 1x30
    alert_rule_test:
      - alertname: PglsnKafkaUnlistedSlot
        eval_time: 20m
      - alertname: PglsnKafkaUnlistedSlot
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "db:9938"}
            exp_annotations:
              summary: "A database on db:9938 is not in pglsn_kafka.databases, but its slot holds WAL."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_retention_state{database="shop", table="queue.events", state="running"}'
        values: 1x9 0x80
    alert_rule_test:
      - alertname: PglsnKafkaRetentionStalled
        eval_time: 65m
      - alertname: PglsnKafkaRetentionStalled
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop, table: queue.events, state: running}
            exp_annotations:
              summary: "Retention of queue.events in shop is not running; see pglsn_kafka.retention_stats."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_topic_lag_seconds{database="shop", topic="orders"}'
        values: 0 300 0x7 120x20
      - series: 'pglsn_kafka_topic_lag_seconds{database="shop", topic="invoices"}'
        values: 1x30
    alert_rule_test:
      - alertname: PglsnKafkaTopicBehind
        eval_time: 9m
      - alertname: PglsnKafkaTopicBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop, topic: orders}
            exp_annotations:
              summary: "Events of shop for topic orders have waited 2m 0s; see problem in pglsn_kafka.topic_stats."

  - interval: 1m
    input_series:
      - series: 'pglsn_kafka_capture_state{database="shop", table="public.orders", topic="orders", state="stale"}'
        values: 0 1 0x7 1x20
      - series: 'pglsn_kafka_capture_state{database="shop", table="public.users", topic="users", state="snapshot"}'
        values: 1x30
    alert_rule_test:
      - alertname: PglsnKafkaCaptureStale
        eval_time: 9m
      - alertname: PglsnKafkaCaptureStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, database: shop, table: public.orders, topic: orders, state: stale}
            exp_annotations:
              summary: "Topic orders may differ from table public.orders in shop; see reason in pglsn_kafka.capture_stats."
