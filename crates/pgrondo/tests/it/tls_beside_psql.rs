//! Each case is tried by psql and by us, and both must come to the verdict that is written here.

use std::process::Command;

use pgrondo_harness::devdb::Installation;
use pgrondo_harness::{OwnServer, test_server, wait_until};
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::connecting::open;
use crate::pool::text;

const ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const AUTHORITY: &str = "basicConstraints=critical,CA:true";
const FULL: &str = "sslmode=verify-full&sslrootcert=DIR/root.crt";

#[derive(Debug, PartialEq, Clone, Copy)]
enum Link {
    Encrypted,
    Plain,
    Refused,
}
use Link::*;

struct Rig {
    dir: TempDir,
    server: OwnServer,
    admin: Client,
}

fn sh(dir: &TempDir, script: &str) {
    let mut shell = Command::new("sh");
    let run = shell.args(["-ec", script]).current_dir(dir).output();
    assert!(run.as_ref().unwrap().status.success(), "{script}: {run:?}");
}

/// With no extensions, OpenSSL before 3.2 makes a certificate of version 1.
fn issue(dir: &TempDir, file: &str, name: &str, extensions: &str, key: &str, by: &str) {
    let signer = match by {
        "itself" => format!("-signkey {file}.key"),
        _ => format!("-CA {by}.crt -CAkey {by}.key -CAcreateserial"),
    };
    let ext = if extensions.is_empty() {
        ""
    } else {
        "-extfile ext"
    };
    let chain = match by {
        "itself" | "root" => String::new(),
        _ => format!("cat {by}.crt >> {file}.crt"),
    };
    sh(
        dir,
        &format!(
            "printf '{extensions}' > ext
             openssl req -new -nodes -newkey {key} -keyout {file}.key -out csr -subj '/CN={name}'
             chmod 600 {file}.key
             openssl x509 -req -in csr {signer} -out {file}.crt {ext}
             {chain}"
        ),
    );
}

impl Rig {
    async fn new() -> Self {
        let dir = TempDir::new().unwrap();
        issue(&dir, "root", "root", AUTHORITY, P256, "itself");
        issue(&dir, "server", "db.test", "", P256, "root");
        let read = |name: &str| std::fs::read_to_string(dir.path().join(name)).unwrap();
        let builder = test_server()
            .setting("ssl", "on")
            .setting("ssl_ca_file", "clients.crt")
            .file("clients.crt", read("root.crt"))
            .file("server.crt", read("server.crt"))
            .file("server.key", read("server.key"))
            .file(
                "pg_hba.conf",
                "hostssl all robot all cert\nhost all postgres all trust\n",
            );
        let server = OwnServer::start(builder).await;
        let admin = server.connect().await;
        admin.batch_execute("CREATE USER robot").await.unwrap();
        Self { dir, server, admin }
    }

    async fn serve(&self, name: &str, extensions: &str, key: &str, by: &str) {
        issue(&self.dir, "server", name, extensions, key, by);
        for file in ["server.crt", "server.key"] {
            let bytes = std::fs::read(self.dir.path().join(file)).unwrap();
            let store = "SELECT lo_from_bytea(0, $1)";
            let stored = self.admin.query_one(store, &[&bytes]).await.unwrap();
            let (object, write) = (stored.get::<_, u32>(0), "SELECT lo_export($1, $2)");
            self.admin.execute(write, &[&object, &file]).await.unwrap();
        }
        self.set("log_line_prefix", &fastrand::u64(..).to_string())
            .await;
    }

    /// The postmaster reloads its certificate before it accepts another connection.
    async fn set(&self, name: &str, value: &str) {
        let change = format!("ALTER SYSTEM SET {name} = '{value}'");
        self.admin.batch_execute(&change).await.unwrap();
        self.admin
            .batch_execute("SELECT pg_reload_conf()")
            .await
            .unwrap();
        wait_until("the reload", async || {
            let row = self
                .admin
                .query_one("SELECT current_setting($1)", &[&name])
                .await;
            row.unwrap().get::<_, &str>(0) == value
        })
        .await;
    }

    /// What psql gets, and what we get.
    async fn links(&self, host: &str, query: &str, variables: &[(&str, &str)]) -> (Link, Link) {
        let home = self.dir.path().to_str().unwrap();
        let url = format!(
            "postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1&{}",
            self.server.port(),
            query.replace("DIR", home)
        );
        let variables = [variables, &[("HOME", home)]].concat();
        let link = |answer: &str| match answer.trim() {
            "true" => Encrypted,
            "false" => Plain,
            _ => Refused,
        };
        let mut psql = Command::new(Installation::find(None).unwrap().program("psql"));
        psql.env_clear().envs(variables.clone());
        let theirs = psql.args(["-XAtwc", ENCRYPTED, &url]).output().unwrap();
        let ours = match open(&url, &variables).await {
            Ok(session) => text(&session, ENCRYPTED).await,
            Err(error) => error.to_string(),
        };
        println!("{url}: {ours}; {theirs:?}");
        (link(&String::from_utf8_lossy(&theirs.stdout)), link(&ours))
    }

    async fn both(&self, link: Link, host: &str, query: &str) {
        assert_eq!(
            self.links(host, query, &[]).await,
            (link, link),
            "{host} {query}"
        );
    }
}

#[tokio::test]
async fn a_servers_names_are_matched() {
    let rig = Rig::new().await;
    for (name, others, host, link) in [
        ("db.test", "IP:127.0.0.1", "db.test", Encrypted),
        ("db.test", "IP:127.0.0.1", "127.0.0.1", Encrypted),
        ("127.0.0.1", "DNS:db", "127.0.0.1", Encrypted),
        ("db", "DNS:127.0.0.1", "127.0.0.1", Encrypted),
        ("db", "DNS:*.Test", "db.test", Encrypted),
        ("db", "DNS:*.test", "a.db.test", Refused),
        ("db.test", "DNS:other.test", "db.test", Refused),
        ("127.0.0.1", "IP:127.0.0.2", "127.0.0.1", Refused),
    ] {
        rig.serve(name, &format!("subjectAltName={others}"), P256, "root")
            .await;
        rig.both(link, host, FULL).await;
    }
}

#[tokio::test]
async fn a_servers_chain_is_verified() {
    let rig = Rig::new().await;
    let limited = format!("{AUTHORITY}\\nnameConstraints=permitted;DNS:.other");
    let no_signing = format!("{AUTHORITY}\\nkeyUsage=digitalSignature");
    for (middle, middles_key, own, link) in [
        (AUTHORITY, P256, "", Encrypted),
        (AUTHORITY, P521, AUTHORITY, Encrypted),
        (AUTHORITY, P256, "extendedKeyUsage=clientAuth", Refused),
        ("basicConstraints=CA:false", P256, "", Refused),
        (&limited, P256, "", Refused),
        (&no_signing, P256, "", Refused),
    ] {
        issue(&rig.dir, "middle", "middle", middle, middles_key, "root");
        rig.serve("db.test", own, P256, "middle").await;
        rig.both(link, "db.test", FULL).await;
    }

    // An impostor has the root's name. A root must be an authority, and in date.
    for (extensions, link) in [
        (AUTHORITY, Encrypted),
        ("basicConstraints=CA:false", Refused),
    ] {
        issue(&rig.dir, "other", "root", extensions, P256, "itself");
        rig.serve("db.test", "", P256, "other").await;
        rig.both(Refused, "db.test", FULL).await;
        rig.both(link, "db.test", &FULL.replace("root.crt", "other.crt"))
            .await;
    }
    rig.serve("db.test", "", P256, "root").await;
    sh(
        &rig.dir,
        "faketime 2001-01-01 openssl x509 -in root.crt -signkey root.key -out old.crt",
    );
    rig.both(Refused, "db.test", &FULL.replace("root.crt", "old.crt"))
        .await;
}

#[tokio::test]
async fn a_revoked_certificate_is_refused() {
    let rig = Rig::new().await;
    let ca = "openssl ca -config ca.cnf -cert root.crt -keyfile root.key -md sha256";
    let publish = format!("{ca} -gencrl -crldays 1 -out lists/a.crl; openssl rehash lists");
    sh(
        &rig.dir,
        "mkdir lists .postgresql; touch index; echo 01 > number
         printf '[ca]\\ndefault_ca=a\\n[a]\\ndatabase=index\\ncrlnumber=number\\n' > ca.cnf",
    );
    for (change, link) in [
        ("true", Encrypted),
        (&format!("{ca} -revoke server.crt"), Refused),
    ] {
        sh(
            &rig.dir,
            &format!("{change}; {publish}; rm -f .postgresql/root.crl"),
        );
        rig.both(link, "db.test", &format!("{FULL}&sslcrl=DIR/lists/a.crl"))
            .await;
        rig.both(link, "db.test", &format!("{FULL}&sslcrldir=DIR/lists"))
            .await;
        sh(&rig.dir, "cp lists/a.crl .postgresql/root.crl");
        rig.both(link, "db.test", FULL).await;
    }
}

#[tokio::test]
async fn keys_of_each_kind_work_on_both_sides() {
    let rig = Rig::new().await;
    let robot = format!("{FULL}&user=robot&sslcert=DIR/robot.crt&sslkey=DIR/robot.key");
    // In TLS 1.2 the server takes a client's key only on its own curve.
    rig.set("ssl_ecdh_curve", "secp521r1").await;
    for key in [P521, "rsa:2048", "ed25519"] {
        issue(&rig.dir, "robot", "robot", "", key, "root");
        rig.serve("db.test", "", key, "root").await;
        rig.both(Encrypted, "db.test", "").await;
        rig.both(Encrypted, "db.test", &robot).await;
        let older = format!("{robot}&ssl_max_protocol_version=TLSv1.2");
        rig.both(Encrypted, "db.test", &older).await;
    }
}

#[tokio::test]
async fn the_link_is_plain_only_where_psqls_is() {
    let rig = Rig::new().await;
    issue(&rig.dir, "other", "other", AUTHORITY, P256, "itself");
    rig.both(Plain, "db.test", "sslrootcert=DIR/other.crt")
        .await;
    let required = rig.links(
        "db.test",
        "sslrootcert=DIR/other.crt",
        &[("PGREQUIRESSL", "1")],
    );
    assert_eq!(required.await, (Refused, Refused));
    rig.both(Refused, "db.test", "sslrootcert=DIR/other.crt&requiressl=1")
        .await;

    // OpenSSL has this cipher, and rustls does not.
    rig.set("ssl_max_protocol_version", "TLSv1.2").await;
    rig.set("ssl_ciphers", "ECDHE-ECDSA-AES256-SHA384").await;
    assert_eq!(rig.links("db.test", "", &[]).await, (Encrypted, Refused));
}
