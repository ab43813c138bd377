use jiff::{SignedDuration, Timestamp};
use pgrondo::admin::ScheduleRecord;
use pgrondo::{Client, Job, Missed, NewJob, Overlap, Schedule, Worker};
use pgrondo_harness::{PATIENCE, wait_until, within};
use serde_json::json;

use crate::installed::{Installed, assert_says, parsed};

const FIRE: &str = "SELECT pgrondo.fire_schedules()";

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn schedule(name: &str, spec: &str) -> Schedule {
    Schedule::new(name, spec, NewJob::raw(name, "{}"))
}

impl Installed {
    async fn save(&self, schedule: Schedule) -> bool {
        self.db.set_schedule(&schedule).await.unwrap()
    }

    async fn schedule(&self, name: &str) -> ScheduleRecord {
        let all = self.db.schedules().await.unwrap();
        all.into_iter().find(|found| found.name == name).unwrap()
    }

    /// As if every schedule had been saved at this time.
    async fn rewind_schedules(&self, time: &str) {
        let sql = "UPDATE pgrondo.schedule SET next_at = (SELECT pgrondo.next_instants(spec, timezone, 1, $1))";
        self.sql.execute(sql, &[&at(time)]).await.unwrap();
    }

    async fn fire_at(&self, time: Timestamp) -> Option<f64> {
        let row = self
            .sql
            .query_one("SELECT pgrondo._fire_schedules($1)", &[&time])
            .await;
        row.unwrap().get(0)
    }

    async fn fired(&self, name: &str) -> Vec<Timestamp> {
        let sql = "SELECT (meta ->> 'scheduled_at')::timestamptz FROM pgrondo.jobs \
                   WHERE meta ->> 'schedule' = $1 ORDER BY id";
        let rows = self.sql.query(sql, &[&name]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}

#[tokio::test]
async fn a_due_schedule_enqueues_its_job_with_the_instant_in_its_meta() {
    let it = Installed::new().await;
    let job = NewJob::raw("report", "[12345678901234567890123]").queue("reports");
    let job = job.priority(1).meta(&json!({"team": "ops"}));
    it.save(Schedule::new("yearly", "@yearly", job)).await;
    let next_at = it.schedule("yearly").await.next_at.unwrap();
    it.fire_at(next_at - SignedDuration::from_micros(1)).await;
    assert_eq!(it.count("pgrondo.jobs").await, 0);

    it.run("SET timezone = 'Asia/Tokyo'").await;
    it.fire_at(next_at).await;
    let [job] = &it.jobs().await[..] else {
        panic!("not one job")
    };
    assert_eq!(
        (&*job.kind, &*job.queue, job.priority),
        ("report", "reports", 1)
    );
    assert_eq!(
        job.args.as_ref().unwrap().get(),
        "[12345678901234567890123]"
    );
    let meta = json!({"team": "ops", "schedule": "yearly", "scheduled_at": next_at});
    assert_eq!(parsed(&job.meta), meta);
    let saved = it.schedule("yearly").await;
    assert_eq!(
        (saved.last_at, saved.last_job),
        (Some(next_at), Some(job.id))
    );
    assert!(saved.next_at.unwrap() > next_at);
}

#[tokio::test]
async fn across_clock_changes_hourly_fires_each_real_hour_and_daily_once_a_day() {
    let it = Installed::new().await;
    for (name, spec) in [
        ("hourly", "0 * * * *"),
        ("01:30", "30 1 * * *"),
        ("02:30", "30 2 * * *"),
    ] {
        it.save(schedule(name, spec).timezone("America/Los_Angeles"))
            .await;
    }
    let mut hours = Vec::new();
    for start in ["2025-03-09T00:00-08:00", "2025-11-02T00:00-07:00"] {
        it.rewind_schedules(start).await;
        for half_hours in 1..=60 {
            it.fire_at(at(start) + SignedDuration::from_mins(30 * half_hours))
                .await;
        }
        hours.extend((1..=30).map(|n| at(start) + SignedDuration::from_hours(n)));
    }
    assert_eq!(it.fired("hourly").await, hours);
    let early = [
        "03-09T01:30-08",
        "03-10T01:30-07",
        "11-02T01:30-07",
        "11-03T01:30-08",
    ];
    assert_eq!(
        it.fired("01:30").await,
        early.map(|time| at(&format!("2025-{time}")))
    );
    let late = [
        "03-09T03:00-07",
        "03-10T02:30-07",
        "11-02T02:30-08",
        "11-03T02:30-08",
    ];
    assert_eq!(
        it.fired("02:30").await,
        late.map(|time| at(&format!("2025-{time}")))
    );
}

#[tokio::test]
async fn a_bad_schedule_is_refused_and_the_saved_ones_are_untouched() {
    let it = Installed::new().await;
    it.save(schedule("good", "@yearly").timezone("Europe/Berlin"))
        .await;
    let before = format!("{:?}", it.db.schedules().await.unwrap());
    let with = |job: NewJob| Schedule::new("good", "@daily", job);
    let job = || NewJob::raw("k", "{}");
    for (bad, words) in [
        (
            schedule("good", "@daily").timezone("Europe/Berlinn"),
            "Europe/Berlin\"",
        ),
        (schedule("new", "0 0 30 2 *"), "never comes"),
        (Schedule::new("", "@daily", job()), "name is empty"),
        (with(NewJob::raw("", "{}")), "kind is empty"),
        (with(job().priority(0)), "priority"),
        (
            with(job().option("timzone", "UTC")),
            r#"did you mean "timezone""#,
        ),
        (with(job().option("missed", "al")), r#"did you mean "all""#),
        (with(job().after([1])), "after suits one job"),
    ] {
        assert_says(it.db.set_schedule(&bad).await.unwrap_err(), words);
    }
    assert_eq!(format!("{:?}", it.db.schedules().await.unwrap()), before);
}

#[tokio::test]
async fn two_callers_at_one_instant_enqueue_exactly_one_job() {
    let it = Installed::new().await;
    it.save(schedule("yearly", "@yearly")).await;
    let mut rival = it.scratch.connect().await;

    for (commits, jobs) in [(true, 1), (false, 2)] {
        it.rewind_schedules("2020-06-01T00:00Z").await;
        let tx = rival.transaction().await.unwrap();
        tx.batch_execute(FIRE).await.unwrap();
        let row = within("the second caller", it.sql.query_one(FIRE, &[]))
            .await
            .unwrap();
        assert_eq!(
            row.get::<_, f64>(0),
            0.5,
            "it looks again, in case the rival fails"
        );
        assert_eq!(it.schedule("yearly").await.error, None);
        assert_eq!(it.count("pgrondo.jobs").await, jobs - 1);
        if commits {
            tx.commit().await
        } else {
            tx.rollback().await
        }
        .unwrap();
        it.run(FIRE).await;
        assert_eq!(it.count("pgrondo.jobs").await, jobs);
    }

    // A caller whose snapshot is from before the firing still sees the schedule as due.
    it.rewind_schedules("2020-06-01T00:00Z").await;
    rival
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await
        .unwrap();
    it.run(FIRE).await;
    let stale = rival.batch_execute(FIRE).await.unwrap_err();
    assert_eq!(stale.code().unwrap().code(), "40001");
    assert_eq!(it.count("pgrondo.jobs").await, 3);
}

#[tokio::test]
async fn a_change_that_waits_for_a_firing_does_not_bring_its_instant_back() {
    let it = Installed::new().await;
    it.save(schedule("yearly", "@yearly")).await;
    let instant = it.schedule("yearly").await.next_at.unwrap();
    let mut firer = it.scratch.connect().await;
    let tx = firer.transaction().await.unwrap();
    tx.execute("SELECT pgrondo._fire_schedules($1)", &[&instant])
        .await
        .unwrap();
    tokio::join!(it.save(schedule("yearly", "0 0 1 1 *")), async {
        it.until_a_session_waits_for_a_lock().await;
        tx.commit().await.unwrap();
    });
    it.fire_at(instant).await;
    assert_eq!(it.fired("yearly").await, [instant]);
}

#[tokio::test]
async fn missed_instants_follow_the_policy() {
    let it = Installed::new().await;
    for policy in Missed::ALL {
        it.save(schedule(policy.as_str(), "@hourly").missed(*policy))
            .await;
    }
    it.rewind_schedules("2025-01-01T00:30Z").await;
    it.fire_at(at("2025-01-01T03:30Z")).await;
    it.fire_at(at("2025-01-01T04:00:30Z")).await;
    let hours = [1, 2, 3, 4].map(|hour| at(&format!("2025-01-01T0{hour}:00Z")));
    assert_eq!(it.fired("all").await, hours);
    assert_eq!(it.fired("once").await, hours[2..]);
    assert_eq!(it.fired("skip").await, hours[3..]);
}

#[tokio::test]
async fn a_long_absence_is_caught_up_in_bounded_steps() {
    let it = Installed::new().await;
    it.save(schedule("dense", "* * 9 * * *")).await;
    it.rewind_schedules("2015-01-01T00:00Z").await;
    it.fire_at(at("2025-01-01T08:00Z")).await;
    assert_eq!(it.fired("dense").await, [at("2024-12-31T09:59:59Z")]);

    it.save(schedule("all", "@every 1s").missed(Missed::All))
        .await;
    it.rewind_schedules("2025-01-01T00:00Z").await;
    let moment = at("2025-01-01T00:17Z");
    assert_eq!(it.fire_at(moment).await, Some(0.0));
    assert_eq!(it.fired("all").await.len(), 1000);
    it.fire_at(moment).await;
    assert_eq!(it.fired("all").await.len(), 17 * 60);
}

#[tokio::test]
async fn an_instant_is_skipped_while_the_last_job_is_live_if_the_policy_says_so() {
    let it = Installed::new().await;
    let job = NewJob::raw("k", "{}").queue("single");
    it.save(Schedule::new("skip", "@hourly", job).overlap(Overlap::Skip))
        .await;
    it.save(schedule("allow", "@hourly")).await;
    it.rewind_schedules("2025-01-01T00:30Z").await;
    let hours = [1, 2, 3, 4].map(|hour| at(&format!("2025-01-01T0{hour}:00Z")));
    it.fire_at(hours[0]).await;
    it.fire_at(hours[1]).await;
    let running = it.claim("single").await;
    it.fire_at(hours[2]).await;
    it.finish(&running, r#"{"outcome": "completed"}"#).await;
    it.fire_at(hours[3]).await;
    assert_eq!(it.fired("skip").await, [hours[0], hours[3]]);
    assert_eq!(it.fired("allow").await, hours);
}

#[tokio::test]
async fn a_paused_schedule_fires_only_by_hand_and_resumes_without_catching_up() {
    let it = Installed::new().await;
    it.save(schedule("s", "@yearly").missed(Missed::All)).await;
    it.rewind_schedules("2020-06-01T00:00Z").await;
    assert!(it.db.pause_schedule("s").await.unwrap());
    assert!(!it.db.pause_schedule("s").await.unwrap());
    assert!(
        it.save(schedule("s", "0 0 1 1 *").missed(Missed::All))
            .await
    );
    assert!(it.schedule("s").await.paused);
    assert_eq!(it.fire_at(Timestamp::now()).await, None);

    let by_hand = it.db.run_schedule("s").await.unwrap();
    assert_eq!(parsed(&it.job(by_hand).await.meta)["schedule"], "s");
    assert!(it.db.resume_schedule("s").await.unwrap());
    assert!(!it.db.resume_schedule("s").await.unwrap());
    it.run(FIRE).await;
    assert_eq!(it.count("pgrondo.jobs").await, 1);

    assert!(it.db.remove_schedule("s").await.unwrap());
    assert!(!it.db.remove_schedule("s").await.unwrap());
    assert_says(
        it.db.run_schedule("s").await.unwrap_err(),
        r#"no schedule "s""#,
    );
}

#[tokio::test]
async fn nothing_is_written_when_nothing_is_due_or_changed() {
    let it = Installed::new().await;
    assert!(it.save(schedule("s", "0 0 29 2 *")).await);
    it.run("BEGIN; SELECT pgrondo.set_schedule('s', '0 0 29 2 *', 's')")
        .await;
    let wait: f64 = it.sql.query_one(FIRE, &[]).await.unwrap().get(0);
    assert!(wait > 0.5);
    assert_eq!(
        it.count("pg_current_xact_id_if_assigned() xid WHERE xid IS NOT NULL")
            .await,
        0
    );
    it.run("COMMIT").await;

    // A deploy must not lose the instant that came due while no worker ran.
    it.rewind_schedules("2020-01-01T00:00Z").await;
    assert!(!it.save(schedule("s", "0 0 29 2 *")).await);
    assert!(
        it.save(Schedule::new("s", "0 0 29 2 *", NewJob::raw("s", "[1]")))
            .await
    );
    assert_eq!(
        it.schedule("s").await.next_at,
        Some(at("2020-02-29T00:00Z"))
    );
}

#[tokio::test]
async fn a_schedule_that_is_broken_or_held_up_does_not_stop_the_others() {
    let it = Installed::new().await;
    let unique = NewJob::raw("k", "{}").unique_key("u");
    it.save(schedule("broken", "@hourly")).await;
    it.save(Schedule::new("held", "@hourly", unique.clone()))
        .await;
    it.save(schedule("sound", "@hourly")).await;
    it.rewind_schedules("2025-01-01T00:30Z").await;
    it.run("UPDATE pgrondo.schedule SET timezone = 'Gone/Away' WHERE name = 'broken'")
        .await;
    let mut producer = it.scratch.connect().await;
    let tx = producer.transaction().await.unwrap();
    unique.enqueue(&tx).await.unwrap();

    let instant = at("2025-01-01T01:00Z");
    within("the firing", it.fire_at(instant)).await;
    assert_eq!(it.fired("sound").await, [instant]);
    assert_says(it.schedule("broken").await.error.unwrap(), "Gone/Away");
    assert_says(it.schedule("held").await.error.unwrap(), "lock timeout");

    tx.rollback().await.unwrap();
    it.fire_at(instant + SignedDuration::from_secs(5)).await;
    assert_eq!(it.fired("held").await, [instant]);
    assert_eq!(it.schedule("held").await.error, None);
}

#[tokio::test]
async fn every_change_is_announced_and_maintain_fires_what_is_due() {
    let it = Installed::new().await;
    let (listener, mut heard) = it.db.pool().connector().listen().await.unwrap();
    let channel = listener
        .query_one("SELECT pgrondo.control_channel()::text", &[])
        .await;
    let channel: String = channel.unwrap().get(0);
    listener
        .batch(&format!("LISTEN \"{channel}\""))
        .await
        .unwrap();
    for change in [
        "set_schedule('s', '@yearly', 'k')",
        "pause_schedule('s')",
        "resume_schedule('s')",
        "remove_schedule('s')",
    ] {
        it.run(&format!("SELECT pgrondo.{change}")).await;
        let message = within(change, heard.recv()).await.unwrap();
        assert_eq!(message.payload(), r#"{"schedules": true}"#);
    }

    it.save(schedule("s", "@yearly")).await;
    it.rewind_schedules("2020-06-01T00:00Z").await;
    it.db.maintain().await.unwrap();
    assert_eq!(it.fired("s").await.len(), 1);
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Tick;

impl Job for Tick {
    const KIND: &str = "tick";
}

#[tokio::test]
async fn running_workers_take_up_a_new_schedule_and_fire_each_instant_once() {
    let it = Installed::new().await;
    let (mut controls, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let db = Client::connect(it.scratch.url()).await.unwrap();
        let worker = Worker::new(db).poll(None);
        let worker = worker.handle(|_: Tick, _| async { Ok("tock") });
        controls.push(worker.control());
        runs.push(tokio::spawn(worker.run_until(std::future::pending::<()>())));
    }
    for control in &controls {
        within("a worker's start", control.ready()).await;
    }

    it.save(Schedule::new("s", "@every 100ms", Tick).missed(Missed::All))
        .await;
    wait_until("ten instants", async || it.fired("s").await.len() >= 10).await;
    let last_job = it.schedule("s").await.last_job.unwrap();
    assert_eq!(
        it.db.result::<String>(last_job, PATIENCE).await.unwrap(),
        "tock"
    );
    for (control, run) in controls.iter().zip(runs) {
        control.shutdown();
        within("a worker's end", run).await.unwrap().unwrap();
    }
    for pair in it.fired("s").await.windows(2) {
        assert_eq!(
            pair[1].duration_since(pair[0]),
            SignedDuration::from_millis(100)
        );
    }
}
