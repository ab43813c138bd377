use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::url::UrlParts;
use crate::wait::wait_for;

/// Runs PgBouncer until our end of its stdin closes, which even a kill of the test does.
/// Debian puts the program in a directory that only root has on its PATH.
const UNTIL_STDIN_CLOSES: &str =
    r#"PATH="$PATH:/usr/sbin"; pgbouncer "$0" & read -r _; kill -9 $!; wait"#;

/// PgBouncer in transaction mode, in front of one server.
pub struct Pooler {
    shell: Child,
    url: String,
    dir: TempDir,
}

impl Pooler {
    /// Starts it for the server and the user that a `postgres://` URL names.
    pub async fn to(url: &str) -> Self {
        Self::with(url, "").await
    }

    /// The same, with more lines for its settings.
    pub async fn with(url: &str, settings: &str) -> Self {
        loop {
            let pooler = Self::spawn(url, settings);
            let started = wait_for("PgBouncer to start", async || {
                let log = pooler.log();
                let port_was_taken = log.contains("Address already in use");
                let failed = log.contains("FATAL") || log.contains("not found");
                assert!(port_was_taken || !failed, "PgBouncer did not start: {log}");
                (port_was_taken || log.contains("process up")).then_some(!port_was_taken)
            });
            if started.await {
                return pooler;
            }
        }
    }

    fn spawn(url: &str, more: &str) -> Self {
        let parts = UrlParts::of(url);
        let (host, server_port) = parts
            .address
            .split_once(':')
            .unwrap_or((parts.address, "5432"));
        let login = parts
            .login
            .split("://")
            .nth(1)
            .unwrap()
            .trim_end_matches('@');
        let login = login.replacen(':', " password=", 1);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        // PgBouncer refuses to run as root.
        let account = if nix::unistd::Uid::effective().is_root() {
            "user = nobody"
        } else {
            ""
        };
        let settings = format!(
            "[databases]\n* = host={host} port={server_port} user={login}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\nmax_client_conn = 200\n{account}\n{more}\n"
        );
        let dir = TempDir::new().unwrap();
        let settings_file = dir.path().join("pgbouncer.ini");
        std::fs::write(&settings_file, settings).unwrap();
        let shell = Command::new("/bin/sh")
            .args([
                Path::new("-c"),
                Path::new(UNTIL_STDIN_CLOSES),
                &settings_file,
            ])
            .stdin(Stdio::piped())
            .stderr(std::fs::File::create(dir.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let url = format!(
            "{}127.0.0.1:{port}{}?sslmode=disable",
            parts.login, parts.path
        );
        Self { shell, url, dir }
    }

    /// The same database, through the pooler. The URL already has a query.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Everything that it has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // Waiting closes stdin first.
        let _ = self.shell.wait();
    }
}
