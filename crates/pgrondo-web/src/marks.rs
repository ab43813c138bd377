//! Text with its matches marked, or with its ids as links.

use super::show::{Markup, Text};

/// So many characters are kept before a match that lies far into its text.
const LEAD: usize = 24;

/// What may differ between the words of a search and the text that it finds, as in SQL.
fn is_gap(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | ':' | ',')
}

fn lowered(text: &str) -> Vec<char> {
    let lower = |c: char| c.to_lowercase().next().unwrap_or(c);
    text.chars().map(lower).collect()
}

/// Where the search first matches, in characters.
pub fn find(text: &str, search: &str) -> Option<(usize, usize)> {
    let search = lowered(search);
    let words: Vec<_> = (search.split(|c| is_gap(*c)))
        .filter(|word| !word.is_empty())
        .collect();
    let (first, others) = words.split_first()?;
    let text = lowered(text);
    (0..text.len()).find_map(|start| {
        let mut rest = text[start..].strip_prefix(*first)?;
        for word in others {
            let gap = rest
                .iter()
                .position(|c| !is_gap(*c))
                .filter(|gap| *gap > 0)?;
            rest = rest[gap..].strip_prefix(*word)?;
        }
        Some((start, text.len() - rest.len()))
    })
}

/// About `width` characters of a text: those around the first match, or else its first.
pub fn marked(text: &str, search: &str, width: usize) -> Markup {
    let Some((start, end)) = find(text, search) else {
        return text.cut(width).exact();
    };
    let part = |from, to: usize| -> String { text.chars().take(to).skip(from).collect() };
    let from = if start > 2 * LEAD { start - LEAD } else { 0 };
    Markup(format!(
        "{}{}<mark>{}</mark>{}",
        if from > 0 { "…" } else { "" },
        part(from, start).exact(),
        part(start, end).exact(),
        part(end, end + width + 1).cut(width).exact()
    ))
}

/// A sentence of `explain`, in which the ids after "job", "jobs", "batch" and "worker" are links.
pub fn linked(base: &str, sentence: &str) -> Markup {
    let mut path = None;
    let words = sentence.split(' ').map(|word| {
        let id = word.trim_end_matches([',', '.', ':']);
        let is_id = id.parse::<u64>().is_ok()
            || (id.len() == 36 && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit()));
        if let Some(to) = path.filter(|_| is_id) {
            path = path.filter(|_| word.ends_with(','));
            let (base, rest) = (base.exact(), &word[id.len()..]);
            return format!(r#"<a href="{base}{to}{id}">{id}</a>{rest}"#);
        }
        path = match word {
            "job" | "jobs" => Some("/jobs/"),
            "batch" => Some("/jobs?batch="),
            "worker" => Some("/workers#"),
            _ => None,
        };
        word.exact().0
    });
    Markup(words.collect::<Vec<_>>().join(" "))
}
