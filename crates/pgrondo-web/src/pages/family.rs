//! A job between its parents and its children, drawn.

use askama::Template;

use crate::show::Text;

/// On each side.
const MOST_DRAWN: usize = 12;
const BOX_WIDTH: usize = 200;
const COLUMN: usize = 290;
const ROW: usize = 58;

pub struct Member<'a> {
    pub id: i64,
    pub kind: &'a str,
    pub state: &'a str,
}

#[derive(Template)]
#[template(path = "family.html")]
pub struct Family<'a> {
    base: &'a str,
    id: i64,
    height: usize,
    nodes: Vec<Node<'a>>,
    edges: Vec<(String, &'a str)>,
}

struct Node<'a> {
    x: usize,
    y: usize,
    job: &'a Member<'a>,
}

impl<'a> Family<'a> {
    pub fn new(
        base: &'a str,
        parents: &'a [Member],
        job: &'a Member,
        children: &'a [Member],
    ) -> Self {
        let most = parents.len().max(children.len());
        let height = most.clamp(1, MOST_DRAWN) * ROW;
        let column = |jobs: &'a [Member], x| {
            let top = (height - jobs.len().min(MOST_DRAWN) * ROW) / 2;
            let drawn = jobs.iter().take(MOST_DRAWN).enumerate();
            drawn.map(move |(row, job)| Node {
                x,
                y: top + row * ROW + ROW / 2,
                job,
            })
        };
        // With relatives on one side only, the two columns are centred.
        let left = |side: &[Member]| usize::from(side.is_empty()) * COLUMN / 2;
        let x = COLUMN + 2 + left(children) - left(parents);
        let centre = Node {
            x,
            y: height / 2,
            job,
        };
        let mut nodes: Vec<_> = column(parents, x.saturating_sub(COLUMN)).collect();
        let mut edges: Vec<_> = nodes.iter().map(|parent| edge(parent, &centre)).collect();
        let children: Vec<_> = column(children, x + COLUMN).collect();
        edges.extend(children.iter().map(|child| edge(&centre, child)));
        nodes.push(centre);
        nodes.extend(children);
        Self {
            base,
            id: job.id,
            height,
            nodes,
            edges,
        }
    }
}

/// An arrow in the colour of the job that is waited for.
fn edge<'a>(from: &Node<'a>, to: &Node) -> (String, &'a str) {
    let (start, end) = (from.x + BOX_WIDTH, to.x - 2);
    let (bend, from_y, to_y) = ((start + end) / 2, from.y, to.y);
    let curve = format!("M{start},{from_y}C{bend},{from_y} {bend},{to_y} {end},{to_y}");
    (curve + "m-5,-4l5,4l-5,4", from.job.state)
}
