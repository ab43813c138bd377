//! Pools that post their jobs. sdk/conformance has most of their tests.

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{Job, PATH, Site, stop};

/// Answers with the status and the body in a job's args.
const RECEIVER: &str = r#"
import base64, http.server, json, urllib.parse
class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body = job["args"]
        basic = self.headers["authorization"]
        login = base64.b64decode(basic.split()[1]).decode()
        echo = " ".join([basic, login, self.path, urllib.parse.unquote(self.path)])
        self.send_response(status)
        self.send_header("pgrondo-outcome", "1")
        self.end_headers()
        self.wfile.write(body.replace("ID", str(job["id"])).replace("ECHO", echo).encode())
    def log_message(self, *_):
        pass
server = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
print(server.server_port, flush=True)
server.serve_forever()
"#;

async fn dies_at_once(status: u16, body: &str) -> Job {
    let site = Site::new().await;
    let mut receiver = Command::new("python3");
    receiver.args(["-c", RECEIVER]).env("PATH", &*PATH);
    receiver.stdout(std::process::Stdio::piped());
    let mut receiver = receiver.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(receiver.stdout.take().unwrap()).lines();
    let port = lines.next_line().await.unwrap().unwrap();
    let url =
        format!("http://hook:S3cr%40t-abcdefgh%2Fword@127.0.0.1:{port}/in/tok%3Dabcdefgh/abcdefgh");
    let mut supervisor = site.supervisor(&format!("--url {url} --secret-env SECRET"), &[]);
    supervisor
        .env("SECRET", "A".repeat(32))
        .env("no_proxy", "127.0.0.1");
    let supervisor = supervisor.spawn().unwrap();
    let args = serde_json::json!([status, body]).to_string();
    let id = (site.enqueue("k", &args, r#"{"max_attempts": 2, "backoff": 0.01}"#)).await;
    let job = site.ends(id, "dead", 1).await;
    stop(supervisor).await;
    job
}

#[tokio::test]
async fn a_malformed_outcome_is_not_retried() {
    for body in [
        r#"{"type": "completed", "id": ID, "result": NaN}"#,
        r#"{"type": "snoozed", "id": ID}"#,
        r#"{"type": "failed", "id": ID, "fatal": "ECHO"}"#,
    ] {
        let error = dies_at_once(200, body).await.error;
        assert!(error.starts_with("the outcome from http://"), "{error}");
        assert!(
            !error.contains("child") && !error.contains("abcdefgh"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn an_echo_of_the_request_has_no_spelling_of_a_secret() {
    let error = dies_at_once(400, "ECHO").await.error;
    assert_eq!(
        error.lines().last().unwrap(),
        "Basic [hidden] hook:[hidden] /in/[hidden]/[hidden] /in/[hidden]/[hidden]"
    );
}
