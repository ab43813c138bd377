//! Indents and colours JSON without parsing it, so that every number and string stays as stored.

use std::fmt::Write;

use super::show::{Markup, Text};

/// A page shows this many characters of a value, and links to the whole.
const MOST_SHOWN: usize = 100_000;
/// Deeper levels are not indented further, or the spaces would outgrow the data.
const DEEPEST: usize = 16;

pub struct Pretty {
    pub html: Markup,
    pub is_cut: bool,
}

pub fn pretty(json: &str) -> Pretty {
    let end = json
        .char_indices()
        .nth(MOST_SHOWN)
        .map_or(json.len(), |(end, _)| end);
    let mut rest = json[..end].trim_start();
    let mut html = String::new();
    let mut depth = 0_usize;
    let mut previous = "";
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after.trim_start();
        let (opened, closes) = (matches!(previous, "{" | "["), matches!(token, "}" | "]"));
        depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
        if opened != closes || previous == "," {
            html.push('\n');
            html.push_str(&"  ".repeat(depth.min(DEEPEST)));
        } else if previous == ":" {
            html.push(' ');
        }
        let class = match token.as_bytes()[0] {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => None,
            b'"' if rest.starts_with(':') => Some("name"),
            b'"' => Some("string"),
            _ => Some("literal"),
        };
        match class {
            Some(class) => drop(write!(
                html,
                r#"<span class="{class}">{}</span>"#,
                token.exact()
            )),
            None => html.push_str(token),
        }
        previous = token;
    }
    Pretty {
        html: Markup(html),
        is_cut: end < json.len(),
    }
}

fn token_length(text: &str) -> usize {
    const MARKS: [char; 7] = ['{', '}', '[', ']', ',', ':', ' '];
    if !text.starts_with('"') {
        return text.find(MARKS).unwrap_or(text.len()).max(1);
    }
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => return at + 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_read(json: &str) -> String {
        let html = pretty(json).html.0;
        let text: String = html
            .split('<')
            .map(|part| part.split_once('>').map_or(part, |(_, text)| text))
            .collect();
        text.replace("&#34;", "\"")
            .replace("&#60;", "<")
            .replace("&#62;", ">")
    }

    #[test]
    fn only_the_space_between_tokens_changes() {
        let stored =
            r#"{"a": [1.10, 123456789012345678901234567890], "b": {}, "c": "  <i>é\", [\\"}"#;
        let shown = "{\n  \"a\": [\n    1.10,\n    123456789012345678901234567890\n  ],\n  \"b\": {},\n  \"c\": \"  <i>é\\\", [\\\\\"\n}";
        assert_eq!(as_read(stored), shown);
    }

    #[test]
    fn a_huge_or_deep_value_makes_a_bounded_page() {
        let long = pretty(&format!("\"{}\"", "é".repeat(MOST_SHOWN * 3)));
        assert!(long.is_cut && long.html.0.len() < MOST_SHOWN * 3);
        assert!(pretty(&"[".repeat(5000)).html.0.len() < 5000 * 40);
    }
}
