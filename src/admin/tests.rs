use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use tokio::task::{LocalSet, spawn_blocking, spawn_local};

use super::client::RelayAddress;
use super::server::{MAX_CONNECTIONS, MAX_HEAD_BYTES, respond};
use super::{RelayView, client, metrics, serve, socket, terminal};
use crate::status::{FORMAT_VERSION, JobDetail, JobStatus, LinkState, Status, UpperStatus};

impl RelayView for Status {
    fn status(&self) -> Status {
        self.clone()
    }

    fn summary(&self) -> Status {
        self.clone()
    }

    fn job(&self, jid: &str) -> Option<JobDetail> {
        let job = self.recent_jobs.iter().find(|job| job.jid == jid)?.clone();
        Some(JobDetail { job, ..JobDetail::default() })
    }
}

fn serve_tcp(listener: TcpListener, status: Status) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    spawn_local(serve(async move || listener.accept().await, Rc::new(status)));
}

fn status(bus: bool, links: &[LinkState]) -> Status {
    let upper = |(n, &state)| UpperStatus { name: format!("top{n}"), state, ..Default::default() };
    let uppers = links.iter().enumerate().map(upper).collect();
    let mut status = Status { v: FORMAT_VERSION, id: "site".into(), uppers, ..Default::default() };
    status.lower.connected = bus;
    status
}

fn ready() -> Status {
    status(true, &[LinkState::Connected])
}

/// Runs a blocking `client` against a server of `status`.
async fn against(status: Status, client: impl FnOnce(String) + Send + 'static) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let test = async {
        serve_tcp(listener, status);
        spawn_blocking(move || client(address)).await.unwrap();
    };
    LocalSet::new().run_until(test).await;
}

/// All that the server says before it closes, which may be by a reset.
fn answer(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8(bytes).unwrap()
}

fn exchange(address: &str, request: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    answer(stream)
}

#[test]
fn ready_needs_the_bus_and_one_upper_master() {
    use LinkState::{Connected, Connecting, Pending, Rejected};
    let code = |path, status: Status| respond(&Method::GET, path, &status).status();
    assert_eq!(code("/readyz", status(true, &[Connecting, Connected])), StatusCode::OK);
    for unready in [status(false, &[Connected]), status(true, &[Connecting, Pending, Rejected])] {
        assert_eq!(code("/readyz", unready.clone()), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(code("/healthz", unready), StatusCode::OK);
    }
}

#[tokio::test]
async fn each_kind_of_request_gets_its_code() {
    against(ready(), |address| {
        for (request, code) in [
            ("GET /metrics?x=1 HTTP/1.1\r\n\r\n", "HTTP/1.1 200"),
            ("GET /healthz HTTP/1.0\r\n\r\n", "HTTP/1.0 200"),
            ("GET /../etc/passwd HTTP/1.1\r\n\r\n", "HTTP/1.1 404"),
            ("DELETE /status HTTP/1.1\r\n\r\n", "HTTP/1.1 405"),
            ("\u{16}\u{3}\u{1} not http\r\n\r\n", "HTTP/1.1 400"),
        ] {
            assert!(exchange(&address, request).starts_with(code), "{request:?}");
        }
        assert!(exchange(&address, "HEAD / HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
    })
    .await;
}

#[tokio::test]
async fn a_head_past_the_limit_is_refused() {
    against(ready(), |address| {
        let head = |bytes| format!("{:x<bytes$}", "GET /healthz HTTP/1.1\r\ncookie: ");
        assert!(exchange(&address, &(head(MAX_HEAD_BYTES - 100) + "\r\n\r\n")).starts_with("HTTP/1.1 200"));
        assert!(exchange(&address, &head(MAX_HEAD_BYTES)).starts_with("HTTP/1.1 431"));
    })
    .await;
}

#[tokio::test]
async fn idle_connections_make_way_for_a_new_one() {
    // While a blocking task runs, the paused clock stands still: only the connection limit can close one.
    tokio::time::pause();
    against(ready(), |address| {
        let mut idle: Vec<_> = (0..MAX_CONNECTIONS).map(|_| TcpStream::connect(&address).unwrap()).collect();
        assert!(exchange(&address, "GET /healthz HTTP/1.1\r\n\r\n").ends_with("ok\n"));
        assert_eq!(answer(idle.remove(0)), "");
        idle[0].write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
        assert!(answer(idle.remove(0)).ends_with("ok\n"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_ends_is_cut_off() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.write_all(b"GET / HT").unwrap();
    let reader = std::thread::spawn(|| answer(stream));
    let test = async {
        serve_tcp(listener, ready());
        while !reader.is_finished() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    LocalSet::new().run_until(test).await;
    assert_eq!(reader.join().unwrap(), "");
}

#[tokio::test]
async fn the_client_reads_its_own_format_and_no_other() {
    against(ready(), |address| assert_eq!(client::status(&RelayAddress::Tcp(address)).unwrap(), ready()))
        .await;
    against(Status { v: 99, ..ready() }, |address| {
        assert!(client::status(&RelayAddress::Tcp(address)).unwrap_err().to_string().contains("format 99"));
    })
    .await;
}

#[test]
fn a_wildcard_listener_is_asked_on_loopback() {
    for (listen, asked) in
        [("0.0.0.0:1", "127.0.0.1:1"), ("[::]:1", "[::1]:1"), ("127.0.0.9:1", "127.0.0.9:1")]
    {
        assert_eq!(client::local_address(listen.parse::<SocketAddr>().unwrap()).to_string(), asked);
    }
}

#[test]
fn metrics_have_cumulative_buckets_and_escaped_labels() {
    let mut status = Status { id: "a\"b\\c\nd".into(), ..ready() };
    let top = &mut status.uppers[0];
    top.delay.buckets[..2].copy_from_slice(&[2, 3]);
    *top.delay.buckets.last_mut().unwrap() = 1;
    top.events.dropped.insert("queue_full".into(), 7);
    let text = metrics::encode(status).unwrap();
    for line in [
        r#"syndic_relay_build_info{id="a\"b\\c\nd",version=""} 1.0"#,
        r#"syndic_relay_delay_seconds_bucket{le="0.0025",upper="top0"} 5"#,
        r#"syndic_relay_delay_seconds_bucket{le="+Inf",upper="top0"} 6"#,
        r#"syndic_relay_delay_seconds_count{upper="top0"} 6"#,
        r#"syndic_relay_dropped_total{upper="top0",kind="event",reason="queue_full"} 7"#,
        r#"syndic_relay_link_state{upper="top0",state="connected"} 1.0"#,
        r#"syndic_relay_link_state{upper="top0",state="pending"} 0.0"#,
    ] {
        assert!(text.lines().any(|have| have == line), "no {line} in\n{text}");
    }
}

#[test]
fn the_terminal_view_has_rates_and_no_control_characters() {
    let mut later = Status { uptime_seconds: 2.0, ..ready() };
    later.uppers[0].returns.delivered = 5;
    let silent_minions = vec!["web\u{1b}[2J\n1".into()];
    later.recent_jobs.push(JobStatus { silent: 3, silent_minions, ..Default::default() });
    let text = terminal::render(&later, Some(&ready()));
    assert!(text.contains("returns to top0  2.5/s"), "{text}");
    assert!(text.contains(r"3: web\u{1b}[2J\n1 and 2 more"), "{text}");
    let after_a_restart = terminal::render(&ready(), Some(&later));
    assert!(after_a_restart.contains("returns to top0  - "), "{after_a_restart}");
}

#[tokio::test]
async fn the_socket_is_private_and_works_in_a_deep_folder_and_after_a_crash() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("long-".repeat(40));
    std::fs::create_dir(&dir).unwrap();
    std::mem::forget(socket::listen(&dir).unwrap().1);
    let (listener, file) = socket::listen(&dir).unwrap();
    let path = dir.join(socket::SOCKET_FILE);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let status = Status { recent_jobs: vec![JobStatus { jid: "1".into(), ..Default::default() }], ..ready() };
    let ask = move || {
        let job = |jid| {
            client::job(&RelayAddress::StateDir(dir.clone()), &crate::salt::ids::Jid::new(jid).unwrap())
        };
        ["1", "2"].map(|jid| job(jid).unwrap().is_some())
    };
    let tasks = LocalSet::new();
    let known = tasks.run_until(async {
        spawn_local(serve(async move || listener.accept().await, Rc::new(status)));
        spawn_blocking(ask).await.unwrap()
    });
    assert_eq!(known.await, [true, false]);
    drop(file);
    assert!(!path.exists());
}
