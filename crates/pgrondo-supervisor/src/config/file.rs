//! pgrondo.toml. Every mistake is reported with its line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use toml::de::DeTable;
use toml::{Spanned, Table, Value};

use super::{Databases, PoolConfig, PoolSettings, bad_config};

pub const DEFAULT_FILE: &str = "pgrondo.toml";

#[derive(Debug, Default)]
pub struct Plan {
    pub pools: Vec<PoolConfig>,
    pub declarations: Declarations,
    pub databases: Option<Databases>,
}

#[derive(Debug, Default)]
pub struct Declarations {
    pub app: Option<String>,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    Schedule,
    Subscription,
}

impl What {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Subscription => "subscription",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub what: What,
    pub name: String,
    /// Where it stands, as `file:line`.
    pub place: String,
    /// As SQL's `declare` takes it, which is what checks it.
    pub json: Json,
}

type DatabaseTable = BTreeMap<Spanned<String>, Value>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct File {
    app: Option<Spanned<String>>,
    databases: Option<DatabaseTable>,
    pools: BTreeMap<Spanned<String>, PoolSettings>,
    schedules: BTreeMap<Spanned<String>, ScheduleSettings>,
    subscriptions: BTreeMap<Spanned<String>, SubscriptionSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScheduleSettings {
    spec: String,
    kind: String,
    args: Option<Value>,
    queue: Option<String>,
    timezone: Option<String>,
    missed: Option<String>,
    overlap: Option<String>,
    jitter: Option<Value>,
    database: Option<String>,
    #[serde(default)]
    options: Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SubscriptionSettings {
    topic: String,
    kind: String,
    queue: Option<String>,
    #[serde(default)]
    options: Table,
}

impl Plan {
    /// A relative path starts from `here`. Messages name it as it is given.
    pub fn read(here: &Path, path: &Path, lease: Duration) -> Result<Self> {
        Self::parse(&read_text(here, path)?, here, path, lease).map_err(bad_config)
    }

    pub fn parse(text: &str, here: &Path, path: &Path, lease: Duration) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let place = |span| place_of(text, path, span);
        let file = File::parse(text, path)?;
        let whole_path = std::path::absolute(here.join(path)).map_err(|cause| cause.to_string())?;
        let base = whole_path.parent().unwrap_or(&whole_path);
        let mut plan = Self {
            databases: databases_of(file.databases, text, path)?,
            ..Self::default()
        };
        for (name, settings) in file.pools {
            let (span, name) = (name.span(), name.into_inner());
            if name.is_empty() || name.contains(char::is_control) {
                return Err(format!("{}: {name:?} cannot name a pool", place(span)));
            }
            let pool = settings.resolve(&name, base, lease).map_err(|mistake| {
                let place = place(span_of(text, &name, mistake.key).unwrap_or(span));
                format!(
                    "{place}: `{}` of pool {name} {}",
                    mistake.key, mistake.problem
                )
            })?;
            plan.pools.push(pool);
        }
        if let Some(app) = file.app {
            if app.get_ref().is_empty() || app.get_ref().contains(char::is_control) {
                return Err(format!(
                    "{}: {:?} cannot name an app",
                    place(app.span()),
                    app.get_ref()
                ));
            }
            plan.declarations.app = Some(app.into_inner());
        }
        let schedules =
            (file.schedules.into_iter()).map(|(name, it)| (What::Schedule, name, it.json()));
        let subscriptions = (file.subscriptions.into_iter())
            .map(|(name, it)| (What::Subscription, name, it.json()));
        for (what, name, json) in schedules.chain(subscriptions) {
            let (place, name) = (place(name.span()), name.into_inner());
            let mut json = json.map_err(|problem| format!("{place}: {problem}"))?;
            json["name"] = name.clone().into();
            plan.declarations.items.push(Item {
                what,
                name,
                place,
                json,
            });
        }
        Ok(plan)
    }
}

impl File {
    fn parse(text: &str, path: &Path) -> Result<Self, String> {
        toml::from_str(text).map_err(|cause| {
            let place = place_of(text, path, cause.span().unwrap_or_default());
            // Serde quotes a text that stands where a table should, and that may be a URL.
            match cause.message().contains("://") {
                true => format!("{place}: a URL cannot stand here"),
                false => format!("{place}: {}", explain(cause.message())),
            }
        })
    }
}

/// The parser would keep a Windows line end in a command of several lines, and a shell trips on it.
fn read_text(here: &Path, path: &Path) -> Result<String> {
    std::fs::read_to_string(here.join(path))
        .map(|text| text.replace("\r\n", "\n"))
        .map_err(|cause| bad_config(format!("cannot read {}: {cause}", path.display())))
}

pub(super) fn read_databases(here: &Path, path: &Path) -> Result<Option<Databases>> {
    parse_databases(&read_text(here, path)?, path).map_err(bad_config)
}

pub(super) fn parse_databases(text: &str, path: &Path) -> Result<Option<Databases>, String> {
    let text = text.trim_start_matches('\u{feff}');
    databases_of(File::parse(text, path)?.databases, text, path)
}

fn databases_of(
    table: Option<DatabaseTable>,
    text: &str,
    path: &Path,
) -> Result<Option<Databases>, String> {
    let Some(table) = table else { return Ok(None) };
    let mut all = Databases::default();
    for (name, value) in table {
        all.add(place_of(text, path, name.span()), name.get_ref(), value)?;
    }
    Ok(Some(all))
}

fn place_of(text: &str, path: &Path, span: Range<usize>) -> String {
    let before = text.bytes().take(span.start);
    let line = before.filter(|byte| *byte == b'\n').count() + 1;
    format!("{}:{line}", path.display())
}

fn span_of(text: &str, pool: &str, key: &str) -> Option<Range<usize>> {
    let root = DeTable::parse(text).ok()?;
    let pools = root.get_ref().get("pools")?.get_ref();
    Some(pools.get(pool)?.get_ref().get(key)?.span())
}

/// Turns serde's list of every key into the one that was probably meant. It leaves out a text that
/// serde quotes, which may be a connection string or a variable's value.
fn explain(message: &str) -> String {
    if message.starts_with("invalid type: string ")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        return format!("invalid type: string, expected {expected}");
    }
    let Some(rest) = message.strip_prefix("unknown field ") else {
        return message.replace("missing field", "missing key");
    };
    let mut names = rest.split('`').skip(1).step_by(2);
    let given = names.next().unwrap_or_default();
    let known: Vec<_> = names.collect();
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
    match (known.iter()).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => {
            format!("unknown key `{given}`\nhint: did you mean `{nearest}`?")
        }
        _ => format!(
            "unknown key `{given}`\nhint: the keys here are {}",
            known.join(", ")
        ),
    }
}

impl ScheduleSettings {
    fn json(mut self) -> Result<Json, String> {
        for (key, value) in [
            ("timezone", self.timezone.map(Value::from)),
            ("missed", self.missed.map(Value::from)),
            ("overlap", self.overlap.map(Value::from)),
            ("jitter", self.jitter),
        ] {
            (self.options).extend(value.map(|value| (key.to_owned(), value)));
        }
        let (args, options) = (
            self.args.map(to_json).transpose()?,
            to_json(self.options.into())?,
        );
        let (spec, kind, queue) = (self.spec, self.kind, self.queue);
        let mut json =
            json!({ "spec": spec, "kind": kind, "args": args, "queue": queue, "options": options });
        if let Some(database) = self.database {
            json["database"] = database.into();
        }
        Ok(json)
    }
}

impl SubscriptionSettings {
    fn json(self) -> Result<Json, String> {
        let options = to_json(self.options.into())?;
        Ok(
            json!({ "topic": self.topic, "kind": self.kind, "queue": self.queue, "options": options }),
        )
    }
}

fn to_json(value: Value) -> Result<Json, String> {
    Ok(match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Float(number) => return Err(format!("JSON has no number {number}")),
        Value::Boolean(truth) => truth.into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.into_iter().map(to_json).collect::<Result<_, _>>()?,
        Value::Table(table) => (table.into_iter())
            .map(|(key, value)| Ok((key, to_json(value)?)))
            .collect::<Result<_, String>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Plan, String> {
        Plan::parse(
            text,
            Path::new(""),
            Path::new("/app/pgrondo.toml"),
            Duration::from_secs(30),
        )
    }

    #[test]
    fn a_full_file_is_read() {
        let plan = parse(
            "\u{feff}[pools.web]\r\ncommand = 'python tasks.py'\r\nqueues = ['b', 'a', 'b']
            dir = 'src'\nconcurrency = 10\njobs_per_child = 4\nmin_children = 0
            timeout = '1m30s'\nkill_after = 0.5\nmax_memory = '1.5 GiB'\nenv = { A = 'b' }
            [schedules.nightly]\nspec = '@daily'\nkind = 'sum'\ntimezone = 'Europe/Berlin'
            args = { n = 9007199254740993, day = 2024-02-29 }\noptions = { priority = 1 }",
        )
        .unwrap();
        let pool = &plan.pools[0];
        assert_eq!(pool.command, ["/bin/sh", "-c", "python tasks.py"]);
        assert_eq!(pool.queues, ["a", "b"]);
        assert_eq!(pool.dir, Path::new("/app/src"));
        assert_eq!((pool.policy.min_children, pool.policy.max_children), (0, 3));
        assert_eq!(pool.policy.concurrency, 10);
        assert_eq!(pool.timeout, Some(Duration::from_secs(90)));
        assert_eq!(pool.policy.kill_after, Duration::from_millis(500));
        assert_eq!(pool.max_memory, Some(3 << 29));
        let Item { place, json, .. } = &plan.declarations.items[0];
        assert_eq!(place, "/app/pgrondo.toml:12");
        let args = json["args"].to_string();
        assert_eq!(args, r#"{"day":"2024-02-29","n":9007199254740993}"#);
        let options = json["options"].to_string();
        assert_eq!(options, r#"{"priority":1,"timezone":"Europe/Berlin"}"#);
    }

    #[test]
    fn a_text_in_the_wrong_place_is_not_repeated() {
        for text in [
            "databases = 'host=a password=hunter2'",
            "[pools.a]\ncommand = 'x'\nenv = 'KEY=hunter2'",
            "[pools]\na = 'deploy --token hunter2'",
            "[pools]\na = 'x\", expected hunter2'",
        ] {
            let said = parse(text).unwrap_err();
            assert!(said.contains("string, expected "), "{said}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }

    #[test]
    fn each_mistake_is_named_by_its_line() {
        for (third_line, complaint) in [
            ("max_childs = 2", "did you mean `max_children`?"),
            ("queue = ['a']", "did you mean `queues`?"),
            ("zzz = 1", "the keys here are command, exec"),
            ("[pool.b]", "did you mean `pools`?"),
            ("[pools.b]", "`command` of pool b is missing"),
            ("concurrency = 0", "0 is not a whole number from 1"),
            ("concurrency = -3", "-3 is not a whole number"),
            ("timeout = 'soon'", "soon"),
            ("timeout = 0", "must be above 0"),
            ("max_memory = 512", "is not a size"),
            ("queues = []", "needs names"),
            ("queues = 'a'", "expected a sequence"),
            ("min_children = 9\nmax_children = 2", "is 9, but at most 2"),
            ("max_jobs = 5\nexec = true", "is for lasting children"),
            ("preload = true\nexec = true", "is for lasting children"),
            (
                "env = { A = { env = 'PGRONDO_NOT_SET' } }",
                "PGRONDO_NOT_SET, which is not set",
            ),
            ("env = { A = 1 }", "a value is a text"),
            ("[subscriptions.s]\nkind = 'k'", "missing key `topic`"),
            ("exec = yes", "string"),
            ("command = ['y']", "duplicate key"),
            ("[schedules.s]\nkind = 'k'", "missing key `spec`"),
            (
                "[schedules.s]\nkind = 'k'\nspec = 's'\nargs = nan",
                "JSON has no",
            ),
        ] {
            let said = parse(&format!("[pools.a]\ncommand = ['x']\n{third_line}\n")).unwrap_err();
            assert!(said.starts_with("/app/pgrondo.toml:3: "), "{said}");
            assert!(said.contains(complaint), "{said}");
        }
    }
}
