# Prometheus alert rules for pgrondo. The thresholds are starting points:
# see docs/reference/telemetry.md.
# Every `pgrondo serve` reports the same queue, so `without (instance)` makes one alert of them all.
groups:
  - name: pgrondo-queues
    rules:
      - alert: PgrondoDatabaseAway
        expr: pgrondo_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: pgrondo serve cannot read the database, so the other queue alerts are blind
          description: Run `pgrondo doctor`.

      - alert: PgrondoQueueHasNoWorker
        expr: |
          max without (instance) (pgrondo_queue_oldest_ready_seconds) > 0
          and max without (instance) (pgrondo_queue_workers) == 0
          unless max without (instance) (pgrondo_queue_read_by_clients) == 1
          unless max without (instance) (pgrondo_queue_paused) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} has due jobs and no worker
          description: Start a worker for it, or check how the producers spell its name.

      - alert: PgrondoKindIsUnknown
        expr: max without (instance) (pgrondo_queue_unknown_kind_jobs) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No worker of queue {{ $labels.queue }} knows the kind of {{ $value }} jobs
          description: Run `pgrondo doctor` to learn the kind, then deploy its handler or move the jobs.

      - alert: PgrondoQueueIsBehind
        expr: |
          max without (instance) (pgrondo_queue_oldest_ready_seconds) > 600
          unless max without (instance) (pgrondo_queue_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in queue {{ $labels.queue }} has been ready for {{ $value | humanizeDuration }}
          description: Run `pgrondo explain` on a waiting job to learn what holds it back.

      - alert: PgrondoQueueLeftPaused
        expr: max without (instance) (pgrondo_queue_paused) == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: Queue {{ $labels.queue }} has been paused for hours
          description: The dashboard says who paused it, and why.

      - alert: PgrondoAttemptsAreFailing
        expr: |
          max without (instance) (rate(pgrondo_queue_failures_total[10m])) > 0.02
          and max without (instance) (rate(pgrondo_queue_failures_total[10m]))
            > max without (instance, outcome) (rate(pgrondo_queue_ended_total{outcome="completed"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most attempts in queue {{ $labels.queue }} fail
          description: Read the errors with `pgrondo jobs list --state retrying`.

      - alert: PgrondoJobsDied
        # Not increase(): a restart after a replay lowers the count, which that takes for new deaths.
        expr: max without (instance, outcome) (delta(pgrondo_queue_ended_total{outcome="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs in queue {{ $labels.queue }} have died
          description: See the causes with `pgrondo dead list`, then replay or discard them.

      - alert: PgrondoJobsKeepBeingRescued
        expr: max without (instance) (increase(pgrondo_queue_rescues_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs in queue {{ $labels.queue }} keep losing their workers
          description: Look for workers that are killed, or cut off from the database.

      - alert: PgrondoScheduleIsLate
        expr: max without (instance) (pgrondo_schedule_overdue_seconds) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A schedule is {{ $value | humanizeDuration }} late
          description: Schedules fire only while a worker does upkeep.

      - alert: PgrondoPruneIsBlocked
        expr: max without (instance) (pgrondo_segments_blocked) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A lock keeps old jobs from being pruned
          description: Run `pgrondo upkeep status` to learn who holds it.

      - alert: PgrondoPruningLeftHeld
        expr: max without (instance) (pgrondo_upkeep_held) == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Pruning has been held for half a day, and the disk fills
          description: End the hold with `pgrondo upkeep release`.

  - name: pgrondo-workers
    rules:
      - alert: PgrondoWorkerNotReady
        expr: pgrondo_worker_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} cannot take jobs
          description: Its log says what it waits for.

      - alert: PgrondoChildrenKeepDying
        expr: sum without (reason) (increase(pgrondo_child_restarts_total[10m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Children of pool {{ $labels.pool }} keep crashing or failing to start
          description: The supervisor's log has their last output.
