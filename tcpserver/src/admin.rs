//! The admin port: metrics and probes.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::timeout;

use crate::control::Control;
use crate::listener;

/// The oldest gives way, so that connections which say nothing cannot fail a probe.
const MAX_CONNECTIONS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_LEN: usize = 16 << 10;

pub(crate) async fn serve(socket: TcpListener, control: Rc<Control>) {
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let (stream, _) = listener::accept(|| socket.accept()).await;
        open.retain(|each| !each.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.remove(0).abort();
        }
        let control = control.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &control)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_LEN)
            .serve_connection(TokioIo::new(stream), service);
        open.push(spawn_local(timeout(REQUEST_TIMEOUT, connection)).abort_handle());
    }
}

fn answer<B>(request: &Request<B>, control: &Control) -> Response<String> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let (status, body) = match request.uri().path() {
        _ if !is_read => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        "/live" => (StatusCode::OK, "live\n".into()),
        "/ready" => match control.why_not_ready() {
            None => (StatusCode::OK, "ready\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        },
        "/metrics" => match control.shared.metrics.render(&control.table()) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /live or /ready\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
