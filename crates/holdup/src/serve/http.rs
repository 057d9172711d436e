//! The web server. It runs as root, so it takes nothing from a request but a number of seconds.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;

use super::metrics::Metrics;
use super::reports::{Refusal, Reports};

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const TIME_FOR_HEAD: Duration = Duration::from_secs(5);
/// Besides the time that a profile covers.
const TIME_FOR_ANSWER: Duration = Duration::from_secs(120);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// As with Go's own profiles.
const USUAL_PROFILE: Duration = Duration::from_secs(30);

const TEXT: &str = "text/plain; charset=utf-8";

type Response = hyper::Response<Full<Bytes>>;

pub struct Site {
    pub hosts: Vec<String>,
    pub metrics: Arc<Metrics>,
    pub reports: Reports,
}

/// It runs until the process ends.
pub fn start(listener: TcpListener, site: Site) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::Builder::new().name("holdup-http".into()).spawn(move || {
        holdup_linux::run_in_background();
        runtime.block_on(accept(listener, Arc::new(site)));
    })?;
    Ok(())
}

async fn accept(listener: tokio::net::TcpListener, site: Arc<Site>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let service = service_fn(|it| async { Ok::<_, Infallible>(site.answer(it).await) });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(TIME_FOR_HEAD)
                .max_buf_size(MAX_HEAD_BYTES)
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let limit = site.reports.last.saturating_add(TIME_FOR_ANSWER);
            let _ = tokio::time::timeout(limit, connection).await;
            drop(place);
        });
    }
}

impl Site {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let host = request.headers().get(header::HOST).and_then(|it| it.to_str().ok());
        if !host.is_some_and(|it| is_own_host(it, &self.hosts)) {
            return refuse(
                StatusCode::FORBIDDEN,
                "holdup does not answer for this host name: add it with --host.",
            );
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, "holdup takes only GET.");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let (kind, made) = match request.uri().path() {
            "/metrics" => {
                let text = self.metrics.text().map_err(|it| Refusal::Failed(it.into()));
                (prometheus::TEXT_FORMAT, text.map(String::into_bytes))
            }
            "/" => ("text/html; charset=utf-8", self.reports.make("html", None).await),
            "/debug/pprof/wait" => match profile_time(request.uri().query(), self.reports.last) {
                Ok(time) => {
                    ("application/octet-stream", self.reports.make("pprof", Some(time)).await)
                }
                Err(reason) => return refuse(StatusCode::BAD_REQUEST, &reason),
            },
            _ => {
                return refuse(
                    StatusCode::NOT_FOUND,
                    "holdup serves /, /metrics and /debug/pprof/wait?seconds=N.",
                );
            }
        };
        match made {
            Ok(bytes) => respond(StatusCode::OK, kind, bytes),
            Err(Refusal::Busy) => refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "holdup is making other reports: ask again later.",
            ),
            Err(Refusal::NotRecording) => refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "The service is not running, so there is no recording.",
            ),
            Err(Refusal::Failed(error)) => {
                refuse(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
            }
        }
    }
}

/// A web page can have its own name lead here, and would then be allowed to read the answer.
fn is_own_host(host: &str, names: &[String]) -> bool {
    host.parse::<Authority>().is_ok_and(|it| {
        let mut names = names.iter().map(String::as_str).chain(["localhost"]);
        it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|name| name.eq_ignore_ascii_case(it.host()))
    })
}

fn profile_time(query: Option<&str>, most: Duration) -> Result<Duration, String> {
    let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    let Some((_, seconds)) = pairs.find(|it| it.0 == "seconds") else {
        return Ok(USUAL_PROFILE.min(most));
    };
    let time = seconds.trim().parse().map(Duration::from_secs).ok();
    time.filter(|it| !it.is_zero() && *it <= most).ok_or_else(|| {
        format!("seconds must be a whole number from 1 to {}, which --last sets.", most.as_secs())
    })
}

fn refuse(status: StatusCode, reason: &str) -> Response {
    respond(status, TEXT, format!("{reason}\n").into())
}

fn respond(status: StatusCode, kind: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_listed_names_are_its_hosts() {
        let is_own = |host: &&str| is_own_host(host, &["db1".into()]);
        assert!(["127.0.0.1:9477", "[::1]:80", "LOCALHOST", "DB1:9477"].iter().all(is_own));
        assert!(
            !["", "shop.example", "localhost.example", "127.0.0.1.example:1", "db1 "]
                .iter()
                .any(is_own)
        );
    }

    #[test]
    fn a_profile_is_no_longer_than_the_stretch() {
        let seconds =
            |query| profile_time(query, Duration::from_secs(20)).ok().map(|it| it.as_secs());
        assert_eq!([None, Some("debug=1&seconds=14")].map(seconds), [Some(20), Some(14)]);
        assert_eq!(
            ["seconds=0", "seconds=21", "seconds=-1", "seconds="].map(Some).map(seconds),
            [None; 4]
        );
    }
}
