//! Which PostgreSQL is needed, and how to get one.

use std::path::Path;

/// The oldest major version of PostgreSQL that pgrondo runs on.
pub const OLDEST_MAJOR: u32 = 14;

/// The one shell command that installs a PostgreSQL server on this machine.
pub fn install_command() -> String {
    const BY_PACKAGE_TOOL: &[(&str, &str)] = &[
        ("apt-get", "apt-get install -y postgresql"),
        ("dnf", "dnf install -y postgresql-server"),
        ("zypper", "zypper install -y postgresql-server"),
        ("pacman", "pacman -S postgresql"),
        ("apk", "apk add postgresql"),
    ];
    if cfg!(target_os = "macos") {
        return "brew install postgresql@17".to_owned();
    }
    let is_root = nix::unistd::Uid::effective().is_root();
    let sudo = if is_root { "" } else { "sudo " };
    let is_present = |tool| {
        ["/usr/bin", "/sbin"]
            .iter()
            .any(|dir| Path::new(dir).join(tool).exists())
    };
    match BY_PACKAGE_TOOL.iter().find(|(tool, _)| is_present(tool)) {
        Some((_, command)) => format!("{sudo}{command}"),
        None => "conda install -c conda-forge postgresql".to_owned(),
    }
}
