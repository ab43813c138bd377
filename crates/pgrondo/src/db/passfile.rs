//! The password file, `.pgpass`. It is read for every new connection, so a password can be
//! changed while a worker runs.

use std::path::Path;

/// The password on the first line that matches a host, port, database and user.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if is_open_to_others(path) {
        log!(
            WARN,
            "{} is ignored because others can access it; run chmod 600 on it",
            path.display()
        );
        return None;
    }
    let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned();
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| password_in(line, wanted))
}

fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = line;
    for wanted in wanted {
        rest = match rest.strip_prefix("*:") {
            Some(after) => after,
            None => {
                Some(take_field(rest))
                    .filter(|(field, _)| field == wanted)?
                    .1?
            }
        };
    }
    Some(take_field(rest).0)
}

/// The text up to the first bare colon, unescaped, and whatever follows that colon.
fn take_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            _ => field.push(c),
        }
    }
    (field, None)
}

#[cfg(unix)]
fn is_open_to_others(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o077 != 0)
}

#[cfg(not(unix))]
fn is_open_to_others(_: &Path) -> bool {
    false
}
