//! Connections, kept so that slow or idle strangers cannot crowd gateways out.

use crate::Server;
use crate::request::answer;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use std::{
    cell::Cell, collections::VecDeque, convert::Infallible, net::SocketAddr, rc::Rc, time::Duration,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// For the TLS handshake, and then for the head of the first request.
const FIRST_HEAD: Duration = Duration::from_secs(10);
/// For each later head. Gateways close an idle connection sooner, and so never find it closed.
const LATER_HEAD: Duration = Duration::from_secs(130);
const LARGEST_HEAD: usize = 128 * 1024;
/// Past this many connections that no gateway has used, the oldest is closed.
const MOST_STRANGERS: usize = 512;

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Default, PartialEq)]
enum Caller {
    /// It has sent no request yet.
    #[default]
    Silent,
    Stranger,
    /// It has been served by a route for gateways.
    Gateway,
}

#[derive(Default)]
pub struct Connections {
    graceful: GracefulShutdown,
    strangers: VecDeque<(AbortHandle, Rc<Cell<Caller>>)>,
}

impl Connections {
    pub async fn take(
        &mut self,
        accepted: std::io::Result<(TcpStream, SocketAddr)>,
        server: &Rc<Server>,
        tls: Option<TlsAcceptor>,
    ) {
        self.strangers
            .retain(|(task, caller)| !task.is_finished() && caller.get() != Caller::Gateway);
        if (accepted.is_err() || self.strangers.len() >= MOST_STRANGERS)
            && let Some((oldest, _)) = self.strangers.pop_front()
        {
            oldest.abort();
        }
        // Most likely the process is out of files, and the connection just closed gives one back.
        let Ok((stream, peer)) = accepted else { return sleep(Duration::from_millis(1)).await };
        let _ = stream.set_nodelay(true);
        let server = server.clone();
        let watcher = self.graceful.watcher();
        let caller = Rc::<Cell<Caller>>::default();
        let own = caller.clone();
        let task = spawn_local(async move {
            match tls {
                None => converse(stream, peer, server, watcher, own).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(FIRST_HEAD, tls.accept(stream)).await {
                        converse(stream, peer, server, watcher, own).await;
                    }
                }
            }
        });
        self.strangers.push_back((task.abort_handle(), caller));
    }

    /// Answers the requests that have come, and closes every connection.
    pub async fn drain(self) {
        let silent = self.strangers.iter().filter(|(_, caller)| caller.get() == Caller::Silent);
        for (task, _) in silent {
            task.abort();
        }
        self.graceful.shutdown().await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: SocketAddr,
    server: Rc<Server>,
    watcher: Watcher,
    caller: Rc<Cell<Caller>>,
) {
    let own = caller.clone();
    let service = service_fn(move |request: hyper::Request<_>| {
        let server = server.clone();
        let caller = own.clone();
        if caller.get() == Caller::Silent {
            caller.set(Caller::Stranger);
        }
        let routes = ["/.rltbe/auth", "/.rltbe/check", "/.rltbe/admission", "/.rltbe/ledger"];
        let is_for_gateways = routes.iter().any(|route| request.uri().path().starts_with(route));
        async move {
            let response = answer(server, request, peer).await;
            if is_for_gateways && response.status().is_success() {
                caller.set(Caller::Gateway);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(LATER_HEAD).max_buf_size(LARGEST_HEAD);
    let mut connection =
        std::pin::pin!(watcher.watch(http.serve_connection(TokioIo::new(stream), service)));
    if timeout(FIRST_HEAD, &mut connection).await.is_err() && caller.get() != Caller::Silent {
        let _ = connection.await;
    }
}
