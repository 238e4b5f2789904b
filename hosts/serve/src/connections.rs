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
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// For the TLS handshake, and then for the head of the first request.
const FIRST_HEAD: Duration = Duration::from_secs(10);
/// For each later head. Gateways close an idle connection sooner, and so never find it closed.
const LATER_HEAD: Duration = Duration::from_secs(130);
const LARGEST_HEAD: usize = 128 * 1024;
/// Past this many connections that no gateway has used, the oldest is closed.
const MOST_STRANGERS: usize = 512;
/// A gateway under a flood opens many connections at once. Each has this long to show its token.
const GRACE: Duration = Duration::from_secs(2);
/// Past this many, the oldest is closed however new it is.
const MOST_IN_GRACE: usize = 8192;
const BACKLOG: u32 = 4096;

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    /// It has sent no request yet.
    #[default]
    Silent,
    Stranger,
    /// It has shown a token, or has used a route that needs none here.
    Gateway,
}

#[derive(Default)]
pub struct Connections {
    graceful: GracefulShutdown,
    /// The oldest first.
    strangers: VecDeque<Stranger>,
}

struct Stranger {
    task: AbortHandle,
    caller: Rc<Cell<Caller>>,
    since: Instant,
}

pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    // Many systems start a process with room for only 1,024 connections. If it gets no more, it serves those.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Connections {
    pub async fn take(
        &mut self,
        accepted: std::io::Result<(TcpStream, SocketAddr)>,
        server: &Rc<Server>,
        tls: Option<TlsAcceptor>,
    ) {
        self.close_strangers(accepted.is_err());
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
        self.strangers.push_back(Stranger {
            task: task.abort_handle(),
            caller,
            since: Instant::now(),
        });
    }

    fn close_strangers(&mut self, is_out_of_files: bool) {
        self.strangers.retain(|it| !it.task.is_finished() && it.caller.get() != Caller::Gateway);
        let in_grace = self.strangers.iter().rev().take_while(|it| it.since.elapsed() < GRACE);
        let room = in_grace.count().clamp(MOST_STRANGERS, MOST_IN_GRACE);
        let excess = self.strangers.len().saturating_sub(room).max(is_out_of_files.into());
        for stranger in self.strangers.drain(..excess.min(self.strangers.len())) {
            stranger.task.abort();
        }
    }

    /// Answers the requests that have come, and closes every connection.
    pub async fn close(self) {
        for silent in self.strangers.iter().filter(|it| it.caller.get() == Caller::Silent) {
            silent.task.abort();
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
        async move { Ok::<_, Infallible>(answer(server, request, peer, caller).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(LATER_HEAD).max_buf_size(LARGEST_HEAD);
    let mut connection =
        std::pin::pin!(watcher.watch(http.serve_connection(TokioIo::new(stream), service)));
    if timeout(FIRST_HEAD, &mut connection).await.is_err() && caller.get() != Caller::Silent {
        let _ = connection.await;
    }
}
