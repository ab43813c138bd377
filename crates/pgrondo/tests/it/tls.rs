use std::process::Command;

use pgrondo::ErrorKind::{Authentication, InvalidInput};
use pgrondo_harness::{OwnServer, test_server};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::connecting::{assert_says, open};
use crate::pool::text;

const ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

const RULES: &str = "\
    host      all postgres all trust\n\
    hostssl   all app      all scram-sha-256\n\
    hostssl   all robot    all cert\n\
    hostnossl all plain    all trust\n";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

async fn server_with(certificate: &str, key: &str, client_authority: &str) -> OwnServer {
    let builder = test_server()
        .setting("ssl", "on")
        .setting("ssl_ca_file", "clients.crt")
        .file("clients.crt", client_authority)
        .file("server.crt", certificate)
        .file("server.key", key)
        .file("pg_hba.conf", RULES);
    let server = OwnServer::start(builder).await;
    let users = "CREATE USER app PASSWORD 'p@ss'; CREATE USER robot; CREATE USER plain";
    server.connect().await.batch_execute(users).await.unwrap();
    server
}

/// The host's name is only compared with the certificate: the address is always the loopback.
fn url(server: &OwnServer, login: &str, host: &str, query: &str) -> String {
    format!(
        "postgres://{login}@{host}:{}/postgres?hostaddr=127.0.0.1&{query}",
        server.port()
    )
}

#[tokio::test]
async fn a_providers_url_with_a_private_authority_behaves_as_in_psql() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue("db.test");
    let server = server_with(&certificate, &key, &authority.0.pem()).await;
    let home = TempDir::new().unwrap();
    let write = |name: &str, contents: &str| {
        let path = home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let ours = write("ours.crt", &authority.0.pem());
    let theirs = write("theirs.crt", &Authority::new().0.pem());
    let in_home = [("HOME", home.path().to_str().unwrap())];
    let connect =
        async |login, host, query: &str| open(&url(&server, login, host, query), &in_home).await;
    let app = async |host, query: &str| connect("app:p%40ss", host, query).await;

    for (host, query) in [
        ("other.test", String::new()),
        ("other.test", "sslmode=allow".into()),
        (
            "other.test",
            "sslmode=require&channel_binding=require".into(),
        ),
        (
            "other.test",
            "sslmode=require&ssl_max_protocol_version=TLSv1.2".into(),
        ),
        (
            "other.test",
            format!("sslmode=verify-ca&sslrootcert={ours}"),
        ),
        (
            "db.test",
            format!("sslmode=verify-full&sslrootcert={ours}&channel_binding=require"),
        ),
    ] {
        assert_eq!(
            text(&app(host, &query).await.unwrap(), ENCRYPTED).await,
            "true",
            "{query}"
        );
    }
    connect("app:p@ss", "db.test", "sslmode=require")
        .await
        .unwrap();
    assert_eq!(
        text(&connect("plain", "db.test", "").await.unwrap(), ENCRYPTED).await,
        "false"
    );

    for (host, query) in [
        (
            "other.test",
            format!("sslmode=verify-full&sslrootcert={ours}"),
        ),
        ("db.test", format!("sslmode=verify-ca&sslrootcert={theirs}")),
        ("db.test", format!("sslmode=require&sslrootcert={theirs}")),
        ("db.test", "sslrootcert=system".into()),
    ] {
        assert_says(
            app(host, &query).await,
            Authentication,
            &["certificate", "set sslrootcert"],
        );
    }
    assert_says(
        app("db.test", "sslmode=disable").await,
        Authentication,
        &["pg_hba.conf"],
    );
    assert_says(
        app("db.test", "sslmode=verify-full").await,
        InvalidInput,
        &["no root certificate"],
    );
    assert_says(
        app("db.test", "sslmode=require&sslrootcert=/no/such").await,
        InvalidInput,
        &["/no/such"],
    );
    let unbound = connect(
        "postgres",
        "db.test",
        "sslmode=require&channel_binding=require",
    )
    .await;
    assert_says(unbound, Authentication, &["channel binding"]);

    assert_says(
        connect("robot", "db.test", "").await,
        Authentication,
        &["client certificate"],
    );
    let (certificate, key) = authority.issue("robot");
    write(".postgresql/postgresql.crt", &certificate);
    write(".postgresql/postgresql.key", &key);
    write(".postgresql/root.crt", &authority.0.pem());
    connect("robot", "db.test", "sslmode=verify-full")
        .await
        .unwrap();
}

#[tokio::test]
async fn certificates_made_by_the_recipes_in_postgresqls_manual_are_verified() {
    let dir = TempDir::new().unwrap();
    let openssl = |words: &str| {
        let run = Command::new("openssl")
            .args(words.split(' '))
            .current_dir(dir.path())
            .output()
            .unwrap();
        assert!(run.status.success(), "{run:?}");
    };
    for name in ["root", "impostor"] {
        openssl(&format!(
            "req -new -x509 -days 2 -nodes -out {name}.crt -keyout {name}.key -subj /CN=root.test"
        ));
    }
    openssl("req -new -nodes -out server.csr -keyout server.key -subj /CN=*.db.test");
    openssl(
        "x509 -req -in server.csr -days 2 -CA root.crt -CAkey root.key -CAcreateserial -out server.crt",
    );
    let read = |name: &str| std::fs::read_to_string(dir.path().join(name)).unwrap();

    for (name, host) in [("root", "root.test"), ("server", "one.db.test")] {
        let server = server_with(
            &read(&format!("{name}.crt")),
            &read(&format!("{name}.key")),
            &read("root.crt"),
        )
        .await;
        let verify = async |host: &str, root: &str| {
            let query = format!(
                "sslmode=verify-full&sslrootcert={}/{root}",
                dir.path().display()
            );
            open(&url(&server, "postgres", host, &query), &[]).await
        };
        open(
            &url(&server, "postgres", "any.test", "sslmode=require"),
            &[],
        )
        .await
        .unwrap();
        verify(host, "root.crt").await.unwrap();
        assert_says(
            verify(&format!("sub.{host}"), "root.crt").await,
            Authentication,
            &["certificate"],
        );
        assert_says(
            verify(host, "impostor.crt").await,
            Authentication,
            &["certificate"],
        );
    }
}

#[tokio::test]
async fn require_refuses_a_server_without_tls() {
    let server = OwnServer::new().await;

    let outcome = open(&format!("{}?sslmode=require", server.url()), &[]).await;

    assert_says(
        outcome,
        Authentication,
        &["does not support TLS", "sslmode=prefer"],
    );
}
