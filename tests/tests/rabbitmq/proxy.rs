//! A TCP relay to the shared broker, on which one test can stage network faults.

use alo_tests::broker_env;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Open,
    /// Connections stay up and carry nothing.
    Silent,
    /// Connections are closed, and so is each new one.
    Down,
}

pub(crate) struct Proxy {
    uri: String,
    mode: watch::Sender<Mode>,
}

impl Proxy {
    pub(crate) async fn start() -> Self {
        let (listener, uri) = listen().await;
        let (mode, watcher) = watch::channel(Mode::Open);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = dial().await;
                tokio::spawn(relay(client, server, watcher.clone()));
            }
        });
        Self { uri, mode }
    }

    pub(crate) fn uri(&self) -> &str {
        &self.uri
    }

    /// A connection that has been silent stays so until the proxy is down.
    pub(crate) fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, mut mode: watch::Receiver<Mode>) {
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    tokio::select! {
        biased;
        _ = mode.wait_for(|mode| *mode != Mode::Open) => {}
        _ = copy_bidirectional(&mut client, &mut server) => return,
    }
    let _ = mode.wait_for(|mode| *mode == Mode::Down).await;
}

/// The URI of a relay for one connection, which swaps bytes in each frame that the client sends.
pub(crate) async fn rewriting(from: &'static [u8], to: &'static [u8]) -> String {
    let (listener, uri) = listen().await;
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let (mut from_server, mut to_server) = dial().await.into_split();
        tokio::spawn(async move { io::copy(&mut from_server, &mut to_client).await });
        let greeting = from_client.read_u64().await?;
        to_server.write_u64(greeting).await?;
        let mut head = [0; 7];
        while from_client.read_exact(&mut head).await.is_ok() {
            let size = u32::from_be_bytes(*head.last_chunk().unwrap());
            let mut rest = vec![0; size as usize + 1];
            from_client.read_exact(&mut rest).await?;
            while let Some(at) = rest.windows(from.len()).position(|bytes| bytes == from) {
                rest[at..at + from.len()].copy_from_slice(to);
            }
            to_server.write_all(&[&head[..], &rest].concat()).await?;
        }
        io::Result::Ok(())
    });
    uri
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("amqp://{}", listener.local_addr().unwrap());
    (listener, uri)
}

async fn dial() -> TcpStream {
    let broker: lapin::uri::AMQPUri = broker_env("ALO_AMQP").parse().unwrap();
    let address = (broker.authority.host, broker.authority.port);
    TcpStream::connect(address).await.unwrap()
}
