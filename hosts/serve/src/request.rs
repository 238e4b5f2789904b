//! A request as the service sees it, and its answer as hyper sends it.

use crate::Server;
use crate::connections::Caller;
use crate::host::within;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming as Body};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Response, StatusCode, http::request::Parts};
use rltbe_service::limiter::Span;
use rltbe_service::limiter::answer::Problem;
use rltbe_service::rules::{OWN_ROUTES, Request, Target};
use rltbe_service::{Incoming, IoError, Pending, Reply, Step};
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll, Waker};
use std::{cell::Cell, cell::RefCell, rc::Rc};

struct Received {
    head: Parts,
    peer: IpAddr,
    /// Of its connection.
    caller: Rc<Cell<Caller>>,
    /// What is still to be read, and what has been.
    body: Rc<RefCell<(Option<Body>, Vec<u8>)>>,
}

impl Received {
    fn new(request: hyper::Request<Body>, peer: IpAddr, caller: Rc<Cell<Caller>>) -> Self {
        let (head, body) = request.into_parts();
        Self { head, peer, caller, body: Rc::new(RefCell::new((Some(body), Vec::new()))) }
    }

    fn first_value(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }
}

impl Incoming for Received {
    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    fn target(&self) -> Target<'_> {
        let uri = &self.head.uri;
        let authority = self.first_value("host").unwrap_or_default();
        Target { scheme: "", authority, path: uri.path(), query: uri.query().unwrap_or_default() }
    }

    fn read_head(&self, request: &mut Request) {
        let headers = &self.head.headers;
        for name in headers.keys() {
            let values = headers.get_all(name).into_iter();
            request.set_values(name.as_str(), values.map(HeaderValue::as_bytes));
        }
        request.peer = Some(self.peer.to_canonical());
    }

    fn id(&self) -> Option<&str> {
        self.first_value("x-request-id")
    }

    fn sender_is_trusted(&self) {
        self.caller.set(Caller::Gateway);
    }

    fn read_body(&self, most: usize, deadline: Span) -> Pending<usize> {
        let shared = self.body.clone();
        Box::pin(within(deadline, async move {
            let (mut body, mut bytes) = shared.take();
            while bytes.len() <= most
                && let Some(rest) = &mut body
            {
                match rest.frame().await.transpose().map_err(IoError::failed)? {
                    Some(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                    None => body = None,
                }
            }
            let length = bytes.len();
            shared.replace((body, bytes));
            Ok(length)
        }))
    }

    fn copy_body(&self, start: &mut [u8]) {
        let (_, bytes) = self.body.take();
        for (to, from) in start.iter_mut().zip(bytes) {
            *to = from;
        }
    }
}

pub async fn answer(
    server: Rc<Server>,
    request: hyper::Request<Body>,
    peer: SocketAddr,
    caller: Rc<Cell<Caller>>,
) -> Response<Full<Bytes>> {
    let not_found = || {
        Reply::from(Problem::new(
            404,
            "This server forwards nothing. Its routes are under /.rltbe/.",
        ))
    };
    match request.uri().path() {
        "/.rltbe/health" => return response(&Reply::new(200, "text/plain", "ok\n")),
        "/" | "/.rltbe" => {
            return response(&Reply::new(308, "text/plain", "").with("Location", OWN_ROUTES));
        }
        path if !path.starts_with(OWN_ROUTES) => return response(&not_found()),
        _ => {}
    }
    let mut work = Box::pin(async move {
        let request = Received::new(request, peer.ip(), caller);
        let step = server.on().admit(&request).await;
        server.start_jobs();
        step
    });
    // Work that must wait gets a task, so that it ends even if its caller leaves.
    let step = match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(step) => Some(step),
        Poll::Pending => tokio::task::spawn_local(work).await.ok(),
    };
    match step {
        Some(Step::Answer(reply)) => response(&reply),
        _ => response(&Problem::new(500, "The request could not be answered.").into()),
    }
}

fn response(reply: &Reply) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(reply.body.clone()));
    *response.status_mut() =
        StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().reserve(12);
    for (name, value) in reply.headers.iter() {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().insert(name, value);
        }
    }
    response
}
