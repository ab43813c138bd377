//! The ring of segments, drawn, and whatever keeps it from turning.

use std::f64::consts::TAU;

use askama::Template;
use pgrondo::admin::Segment;
use pgrondo::health::is_stuck;

use crate::show::{Count, Moment, Text};
use crate::site::Storage;
use crate::visit::{Answer, Visit};

const INNER: f64 = 62.0;
const THINNEST: f64 = 19.0;
const THICKEST: f64 = 36.0;
const GAP: f64 = 2.4;

#[derive(Template)]
#[template(path = "storage.html")]
struct StoragePage<'a> {
    visit: &'a Visit,
    storage: &'a Storage,
    slices: Vec<Slice<'a>>,
    bytes: u64,
}

struct Slice<'a> {
    segment: &'a Segment,
    outline: String,
    label: (f64, f64),
}

pub async fn page(visit: Visit) -> Answer {
    let storage = visit.site.storage().await?;
    let ring: Vec<_> = storage
        .segments
        .iter()
        .filter(|segment| segment.state != "overflow")
        .collect();
    let size = |segment: &Segment| segment.bytes.unwrap_or(0);
    let largest = ring
        .iter()
        .map(|segment| size(segment))
        .max()
        .unwrap_or(0)
        .max(1) as f64;
    let step = TAU / ring.len() as f64;
    let slices = ring.iter().enumerate().map(|(index, segment)| {
        let fill = if segment.state == "free" {
            0.0
        } else {
            size(segment) as f64 / largest
        };
        Slice::new(segment, index as f64 * step, step, fill)
    });
    let content = StoragePage {
        visit: &visit,
        storage: &storage,
        slices: slices.collect(),
        bytes: storage.segments.iter().map(size).sum(),
    };
    visit
        .page("storage", "Storage", content)
        .counted(storage.at)
        .send()
}

impl<'a> Slice<'a> {
    /// Angles run clockwise from the top. The fuller a segment, the further out it reaches.
    fn new(segment: &'a Segment, start: f64, angle: f64, fill: f64) -> Self {
        let outer = INNER + THINNEST + fill * (THICKEST - THINNEST);
        let point = |radius: f64, angle: f64| (radius * angle.sin(), -radius * angle.cos());
        let corners = |radius: f64| {
            let inset = GAP / 2.0 / radius;
            [start + inset, start + angle - inset].map(|angle| {
                let (x, y) = point(radius, angle);
                format!("{x:.1},{y:.1}")
            })
        };
        let ([a, b], [d, c]) = (corners(outer), corners(INNER));
        Self {
            segment,
            outline: format!("M{a}A{outer:.1},{outer:.1} 0 0 1 {b}L{c}A{INNER},{INNER} 0 0 0 {d}Z"),
            label: point(INNER + THINNEST / 2.0, start + angle / 2.0),
        }
    }
}
