//! Reads the command line. A complaint about an argument repeats it, and that may be a URL that was
//! put in the wrong place, so complaints are made about arguments whose passwords are hidden.

use clap::{ArgMatches, Command};

/// Exits if the arguments are wrong, or ask for help.
pub fn read(command: impl Fn() -> Command) -> ArgMatches {
    command().try_get_matches().unwrap_or_else(|complaint| {
        let hidden = std::env::args_os().map(|arg| hide_password(&arg.to_string_lossy()));
        let again = command().try_get_matches_from(hidden);
        again.err().unwrap_or(complaint).exit()
    })
}

/// A password that was not escaped may hold any character, so this hides more than is needed.
fn hide_password(arg: &str) -> String {
    let (shown, end) = match arg.split_once("password=") {
        Some((before, _)) => (before, "password=…"),
        None => (arg, ""),
    };
    let url = shown.split_once("://");
    match url.and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, host)) => format!("{scheme}://…@{host}{end}"),
        None => format!("{shown}{end}"),
    }
}
