//! A TCP relay to the shared broker, on which one test can stage network faults.

use alo_tests::broker_env;
use tokio::io::copy_bidirectional;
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
        let broker: lapin::uri::AMQPUri = broker_env("ALO_AMQP").parse().unwrap();
        let broker = (broker.authority.host, broker.authority.port);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = format!("amqp://{}", listener.local_addr().unwrap());
        let (mode, watcher) = watch::channel(Mode::Open);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(broker.clone()).await.unwrap();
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
