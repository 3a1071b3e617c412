//! Just enough HTTP to answer a scrape. A real service would add two routes to its own server.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const MAX_REQUEST_BYTES: u64 = 16 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Response {
    pub(crate) status: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self {
            status,
            content_type: "text/plain; version=0.0.4",
            body: body.into(),
        }
    }
}

pub(crate) async fn serve(
    listener: TcpListener,
    route: impl Fn(&str) -> Response + Clone + Send + 'static,
) {
    loop {
        match listener.accept().await {
            // A client that hangs up or never finishes is its own problem.
            Ok((client, _)) => {
                tokio::spawn(timeout(REQUEST_TIMEOUT, answer(client, route.clone())));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn answer(mut client: TcpStream, route: impl Fn(&str) -> Response) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines
        .next_line()
        .await?
        .is_some_and(|line| !line.is_empty())
    {}

    let Response {
        status,
        content_type,
        body,
    } = match request.strip_prefix("GET ") {
        Some(target) => route(target.split([' ', '?']).next().unwrap_or_default()),
        None => Response::text("501 Not Implemented", "only GET is served\n"),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(response.as_bytes()).await
}
