# promtool test rules alerts_test.yml. Each test lists every alert that fires.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a queue without a worker alerts once, however many servers report it, unless it is paused or pgmq's
    interval: 1m
    input_series:
      - {series: 'pgrondo_queue_oldest_ready_seconds{instance="a",queue="mail"}', values: '5x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{instance="b",queue="mail"}', values: '5x10'}
      - {series: 'pgrondo_queue_workers{instance="a",queue="mail"}', values: '0x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="paused"}', values: '5x10'}
      - {series: 'pgrondo_queue_workers{queue="paused"}', values: '0x10'}
      - {series: 'pgrondo_queue_paused{queue="paused"}', values: '1x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="pgmq"}', values: '5x10'}
      - {series: 'pgrondo_queue_workers{queue="pgmq"}', values: '0x10'}
      - {series: 'pgrondo_queue_read_by_clients{queue="pgmq"}', values: '1x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="served"}', values: '5x10'}
      - {series: 'pgrondo_queue_workers{queue="served"}', values: '1x10'}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PgrondoQueueHasNoWorker",queue="mail"}', value: 1}
  - name: only a long wait in a running queue alerts
    interval: 1m
    input_series:
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="mail"}', values: '700x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="quick"}', values: '5x10'}
      - {series: 'pgrondo_queue_oldest_ready_seconds{queue="paused"}', values: '700x10'}
      - {series: 'pgrondo_queue_paused{queue="paused"}', values: '1x10'}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PgrondoQueueIsBehind",queue="mail"}', value: 1}
  - name: failures alert when they outnumber successes, and deaths and rescues when they are new
    interval: 1m
    input_series:
      - {series: 'pgrondo_queue_failures_total{queue="mail"}', values: '0+60x40'}
      - {series: 'pgrondo_queue_ended_total{queue="mail",outcome="completed"}', values: '0+6x40'}
      - {series: 'pgrondo_queue_ended_total{queue="mail",outcome="dead"}', values: '0+1x40'}
      - {series: 'pgrondo_queue_rescues_total{queue="mail"}', values: '0+1x40'}
      - {series: 'pgrondo_queue_failures_total{queue="fine"}', values: '0+60x40'}
      - {series: 'pgrondo_queue_ended_total{queue="fine",outcome="completed"}', values: '0+600x40'}
      - {series: 'pgrondo_queue_ended_total{queue="fine",outcome="dead"}', values: '7x40'}
      - {series: 'pgrondo_queue_ended_total{queue="replayed",outcome="dead"}', values: '7x35 6x5'}
      - {series: 'pgrondo_queue_rescues_total{queue="fine"}', values: '7x40'}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="PgrondoAttemptsAreFailing",queue="mail"}', value: 1}
          - {labels: '{alertname="PgrondoJobsDied",queue="mail"}', value: 1}
          - {labels: '{alertname="PgrondoJobsKeepBeingRescued",queue="mail"}', value: 1}
  - name: trouble that lasts alerts
    interval: 1m
    input_series:
      - {series: 'pgrondo_database_up', values: '0x730'}
      - {series: 'pgrondo_queue_paused{queue="mail"}', values: '1x730'}
      - {series: 'pgrondo_schedule_overdue_seconds', values: '300x730'}
      - {series: 'pgrondo_queue_unknown_kind_jobs{queue="mail"}', values: '300x730'}
      - {series: 'pgrondo_queue_unknown_kind_jobs{queue="fine"}', values: '0x730'}
      - {series: 'pgrondo_segments_blocked', values: '1x730'}
      - {series: 'pgrondo_upkeep_held', values: '1x730'}
      - {series: 'pgrondo_worker_ready', values: '0x730'}
      - {series: 'pgrondo_child_restarts_total{reason="crash"}', values: '0+1x730'}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 725m
        exp_samples:
          - {labels: '{alertname="PgrondoDatabaseAway"}', value: 1}
          - {labels: '{alertname="PgrondoQueueLeftPaused",queue="mail"}', value: 1}
          - {labels: '{alertname="PgrondoKindIsUnknown",queue="mail"}', value: 1}
          - {labels: '{alertname="PgrondoScheduleIsLate"}', value: 1}
          - {labels: '{alertname="PgrondoPruneIsBlocked"}', value: 1}
          - {labels: '{alertname="PgrondoPruningLeftHeld"}', value: 1}
          - {labels: '{alertname="PgrondoWorkerNotReady"}', value: 1}
          - {labels: '{alertname="PgrondoChildrenKeepDying"}', value: 1}
