//! Cancels a statement that was given up on.
//!
//! A backend that waits for a lock or a synchronous standby does not notice that its socket has
//! closed, so each new try would take another of the server's connections.
//!
//! The order matters behind PgBouncer. It finds the statement through the session, which must
//! therefore stay open until the cancel has arrived. And version 1.18 can crash if the cancel's own
//! socket is closed, or even half closed, before it has passed the request on. So, like libpq, we
//! leave it to the server to close that socket.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{MapOk, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{CancelToken, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

static UNDER_WAY: LazyLock<TaskTracker> = LazyLock::new(|| {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
});

/// Waits a moment for the cancels that are under way. Call it before a runtime ends, which would
/// close their sockets.
pub async fn finish_cancels() {
    let _ = timeout(PATIENCE_AT_EXIT, UNDER_WAY.wait()).await;
}

/// How a session reached its server.
#[derive(Clone)]
pub(super) enum Route {
    Socket(PathBuf),
    Plain(SocketAddr),
    /// With the host's name.
    Tls(SocketAddr, String, MakeRustlsConnect),
}

/// A request that [`finish_cancels`] waits for, until it is dropped.
pub(super) struct Cancel {
    token: CancelToken,
    _under_way: TaskTrackerToken,
}

impl Cancel {
    pub(super) fn new(token: CancelToken) -> Self {
        let _under_way = UNDER_WAY.token();
        Self { token, _under_way }
    }

    pub(super) async fn send(self, route: Route) {
        if let Ok(Err(cause)) = timeout(PATIENCE, self.try_to_send(route)).await {
            log!(DEBUG, "a statement could not be cancelled: {cause}");
        }
    }

    async fn try_to_send(&self, route: Route) -> io::Result<()> {
        let token = &self.token;
        match route {
            Route::Socket(path) => {
                let socket = ClosedByPeer(UnixStream::connect(path).await?);
                token.cancel_query_raw(socket, NoTls).await
            }
            Route::Plain(address) => {
                let socket = ClosedByPeer(TcpStream::connect(address).await?);
                token.cancel_query_raw(socket, NoTls).await
            }
            Route::Tls(address, host, mut tls) => {
                let socket = ClosedByPeer(TcpStream::connect(address).await?);
                let tls =
                    MakeTlsConnect::<ClosedByPeer<TcpStream>>::make_tls_connect(&mut tls, &host);
                let tls = ClosedByPeer(tls.map_err(io::Error::other)?);
                token.cancel_query_raw(socket, tls).await
            }
        }
        .map_err(io::Error::other)
    }
}

/// A stream whose shutdown only waits for the other side's, or the maker of such a TLS stream.
struct ClosedByPeer<T>(T);

impl<T: AsyncRead + Unpin> AsyncRead for ClosedByPeer<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ClosedByPeer<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    /// A cancel has no answer, so whatever ends this read is the end of the connection.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _ = ready!(self.poll_read(cx, &mut ReadBuf::new(&mut [0])));
        Poll::Ready(Ok(()))
    }
}

impl<T: TlsStream + Unpin> TlsStream for ClosedByPeer<T> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for ClosedByPeer<T> {
    type Stream = ClosedByPeer<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(ClosedByPeer)
    }
}
