//! The figures of a run, as a table or as JSON.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::globals::Globals;
use crate::{output, words};

const SERVER: &str = "SELECT current_setting('server_version'),
    current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'";

/// The standard cell's lines: a label, the figure, and the floor's figure that it is set against.
const STANDARD: &[(&str, &str, &str)] = &[
    ("drain, 256 slots (jobs/s)", "drain_per_s", "bulk_per_s"),
    ("bulk enqueue (jobs/s)", "bulk_per_s", "bulk_per_s"),
    ("single enqueue (commits/s)", "single_per_s", "single_per_s"),
    ("pick-up p50 (ms)", "pickup_p50_ms", "pickup_p50_ms"),
    ("pick-up p99 (ms)", "pickup_p99_ms", "pickup_p99_ms"),
    (
        "WAL per job, bulk (bytes)",
        "wal_bytes_per_job",
        "wal_bytes_per_job",
    ),
];

/// What one cell measured.
#[derive(Default)]
pub struct Figures {
    figures: Vec<Figure>,
    pub floor: Option<Box<Figures>>,
    pub samples: Vec<Sample>,
}

struct Figure {
    name: String,
    /// Not a number, where it could not be measured.
    value: f64,
    rounds: Vec<f64>,
}

#[derive(Serialize)]
pub struct Sample {
    pub seconds: f64,
    pub jobs: u64,
    pub disk_bytes: i64,
    pub catalog_bytes: i64,
    pub relations: i64,
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates between the two nearest values.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else {
        return f64::NAN;
    };
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = last as f64 * fraction;
    let (below, above) = (
        sorted[place.floor() as usize],
        sorted[place.ceil() as usize],
    );
    below + (above - below) * place.fract()
}

impl Figures {
    pub fn put(&mut self, name: impl Into<String>, value: f64) {
        self.figures.push(Figure {
            name: name.into(),
            value,
            rounds: Vec::new(),
        });
    }

    pub fn put_median(&mut self, name: impl Into<String>, rounds: &[f64]) {
        self.figures.push(Figure {
            name: name.into(),
            value: median(rounds),
            rounds: rounds.to_vec(),
        });
    }

    fn find(&self, name: &str) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.name == name)
    }

    pub fn get(&self, name: &str) -> f64 {
        self.find(name).map_or(f64::NAN, |figure| figure.value)
    }

    fn to_json(&self) -> Map<String, Value> {
        let (mut object, mut rounds) = (Map::new(), Map::new());
        for figure in &self.figures {
            object.insert(figure.name.clone(), rounded(figure.value));
            if !figure.rounds.is_empty() {
                rounds.insert(
                    figure.name.clone(),
                    figure.rounds.iter().copied().map(rounded).collect(),
                );
            }
        }
        if !rounds.is_empty() {
            object.insert("rounds".into(), rounds.into());
        }
        if !self.samples.is_empty() {
            object.insert("samples".into(), json!(self.samples));
        }
        if let Some(floor) = &self.floor {
            let ratios = STANDARD
                .iter()
                .map(|(_, ours, theirs)| (*ours, rounded(self.get(ours) / floor.get(theirs))));
            object.insert("ratios".into(), ratios.collect());
            object.insert("floor".into(), floor.to_json().into());
        }
        object
    }

    fn print(&self, cell: &str) -> Result<()> {
        if let Some(floor) = &self.floor {
            let rows = STANDARD.iter().map(|(label, ours, theirs)| {
                let range = self.find(ours).map(Figure::range).unwrap_or_default();
                let (ours, theirs) = (self.get(ours), floor.get(theirs));
                [
                    (*label).to_owned(),
                    shown(ours),
                    shown(theirs),
                    shown(ours / theirs),
                    range,
                ]
            });
            output::table(
                &["", "PGRONDO", "BARE TABLE", "RATIO", "RANGE OF ROUNDS"],
                rows,
            )?;
            return output::line(format_args!(
                "\nThe drain is set against the table's bulk insert. Each of its {} jobs ran once.",
                shown(self.get("jobs"))
            ));
        }
        let rows = self
            .figures
            .iter()
            .map(|f| [f.name.clone(), shown(f.value), f.range()]);
        output::table(&[&cell.to_uppercase(), "", ""], rows)?;
        if self.samples.is_empty() {
            return Ok(());
        }
        output::line("")?;
        let rows = self.samples.iter().map(|sample| {
            [
                format!("{:.1}", sample.seconds),
                words::count(sample.jobs),
                words::bytes(sample.disk_bytes),
                words::bytes(sample.catalog_bytes),
                sample.relations.to_string(),
            ]
        });
        output::table(&["SECONDS", "JOBS", "DISK", "CATALOG", "RELATIONS"], rows)
    }
}

impl Figure {
    fn range(&self) -> String {
        match self.rounds.len() {
            0 | 1 => String::new(),
            _ => format!(
                "{} to {}",
                shown(quantile(&self.rounds, 0.0)),
                shown(quantile(&self.rounds, 1.0))
            ),
        }
    }
}

fn rounded(value: f64) -> Value {
    if value.fract() == 0.0 {
        json!(value as u64)
    } else {
        json!((value * 1e4).round() / 1e4)
    }
}

fn shown(value: f64) -> String {
    match value {
        _ if !value.is_finite() => "unknown".to_owned(),
        100.0.. => words::count(value.round() as u64),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    }
}

pub struct Report {
    postgres: String,
    durable: bool,
    scale: f64,
    cells: Vec<(String, Figures)>,
}

impl Report {
    pub async fn new(globals: &Globals, scale: f64) -> Result<Self> {
        let client = globals.builder()?.connect().await?;
        let server = client.connection().await?.query_one(SERVER, &[]).await?;
        let durable = server.try_get::<_, bool>(1)?;
        if !durable {
            tracing::warn!(
                "fsync or synchronous_commit is off, so these figures flatter both sides"
            );
        }
        if cfg!(debug_assertions) {
            tracing::warn!(
                "this is a debug build; measure with one made by `cargo build --release`"
            );
        }
        Ok(Self {
            postgres: server.try_get(0)?,
            durable,
            scale,
            cells: Vec::new(),
        })
    }

    pub fn add(&mut self, cell: String, figures: Figures) {
        self.cells.push((cell, figures));
    }

    pub fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            let mut top =
                json!({ "postgres": self.postgres, "durable": self.durable, "scale": self.scale });
            for (cell, figures) in &self.cells {
                match (&figures.floor, top.as_object_mut()) {
                    (Some(_), Some(top)) => top.extend(figures.to_json()),
                    _ => top["cells"][cell] = figures.to_json().into(),
                }
            }
            return output::json(&top);
        }
        let commits = if self.durable {
            "durable commits"
        } else {
            "commits that are NOT durable"
        };
        output::line(format_args!(
            "PostgreSQL {}, {commits}",
            output::escape(&self.postgres)
        ))?;
        for (cell, figures) in &self.cells {
            output::line("")?;
            figures.print(cell)?;
        }
        Ok(())
    }
}
