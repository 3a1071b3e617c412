//! A registry that says what it is told to. It writes its own bytes, so that it can break HTTP too.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use alo_schema::{Registry, RegistryBuilder};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio_native_tls::TlsAcceptor;

use crate::support::{LONG, REQUEST_TIMEOUT, until};

#[derive(Clone)]
pub(crate) struct Reply {
    status: u16,
    headers: String,
    body: String,
    ending: Ending,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Whole,
    /// Half of the length that was announced.
    Cut,
    /// Half, where only the end of the connection marks the end of the body.
    CutUnannounced,
    /// Spaces follow for as long as the client reads.
    Endless,
    /// The connection closes with no answer at all.
    Unsent,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.to_string(),
            ending: Ending::Whole,
        }
    }

    pub(crate) fn ok(body: Value) -> Self {
        Self::new(200, body)
    }

    pub(crate) fn avro(schema: &str) -> Self {
        Self::ok(json!({"schema": schema}))
    }

    /// As Confluent's registry refuses: the code begins with the status.
    pub(crate) fn error(code: u32, message: &str) -> Self {
        let status = code.to_string()[..3].parse().unwrap();
        Self::new(status, json!({"error_code": code, "message": message}))
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub(crate) fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (whole, half) = (&*self.body, &self.body[..self.body.len() / 2]);
        let length = format!("content-length: {}\r\n", whole.len());
        let (length, body) = match self.ending {
            Ending::Whole => (&*length, whole),
            Ending::Cut => (&*length, half),
            Ending::CutUnannounced => ("", half),
            Ending::Endless => ("", whole),
            Ending::Unsent => return Ok(()),
        };
        let (status, headers) = (self.status, &self.headers);
        let text =
            format!("HTTP/1.1 {status} \r\nconnection: close\r\n{headers}{length}\r\n{body}");
        stream.write_all(text.as_bytes()).await?;
        if let Ending::Endless = self.ending {
            loop {
                stream.write_all(&[b' '; 1 << 14]).await?;
            }
        }
        stream.shutdown().await
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The method and the target, as they came.
    pub(crate) line: String,
    headers: HashMap<String, String>,
    pub(crate) body: Value,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    async fn read(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Self> {
        let mut lines = stream.lines();
        let first = lines.next_line().await?;
        let first = first.ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut headers = HashMap::new();
        while let Some(line) = lines.next_line().await?
            && let Some((name, value)) = line.split_once(": ")
        {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let length = headers.get("content-length");
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await?;
        Ok(Self {
            line: first.trim_end_matches(" HTTP/1.1").to_owned(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }
}

/// Clones share everything. It ends with the test's runtime.
#[derive(Clone)]
pub(crate) struct Mock {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
    is_holding: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// Bound, so that nobody else takes the port, but not listening.
    socket: Option<TcpSocket>,
    tls: Option<TlsAcceptor>,
    routes: HashMap<String, Reply>,
    fault: Option<Reply>,
    requests: Vec<Request>,
    hang_ups: usize,
}

impl Mock {
    /// Knows the ids 1 to 3, each as an Avro `long`.
    pub(crate) fn new() -> Self {
        let mock = Self::refusing();
        mock.heal();
        mock
    }

    /// Refuses connections until it is [healed](Self::heal).
    pub(crate) fn refusing() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mock = Self {
            url: format!("http://{}", socket.local_addr().unwrap()),
            state: Arc::default(),
            is_holding: watch::Sender::new(false),
        };
        mock.state.lock().socket = Some(socket);
        (1..=3).for_each(|id| mock.schema(id, Reply::avro(LONG)));
        mock
    }

    pub(crate) fn with_tls(acceptor: TlsAcceptor) -> Self {
        let mut mock = Self::new();
        mock.url = mock.url.replace("http:", "https:");
        mock.state.lock().tls = Some(acceptor);
        mock
    }

    pub(crate) fn builder(&self) -> RegistryBuilder {
        RegistryBuilder::new(&self.url).request_timeout(REQUEST_TIMEOUT)
    }

    pub(crate) fn registry(&self) -> Registry {
        self.builder().build().unwrap()
    }

    /// Any request that has no route gets a 40403.
    pub(crate) fn route(&self, line: impl Into<String>, reply: Reply) {
        self.state.lock().routes.insert(line.into(), reply);
    }

    pub(crate) fn schema(&self, id: i32, reply: Reply) {
        self.route(format!("GET /schemas/ids/{id}"), reply);
    }

    /// Gives this reply to every request.
    pub(crate) fn fail(&self, reply: Reply) {
        self.state.lock().fault = Some(reply);
    }

    /// Takes requests, and keeps their answers back.
    pub(crate) fn hold(&self) {
        self.is_holding.send_replace(true);
    }

    /// Listens, sends what was held, and follows its routes.
    pub(crate) fn heal(&self) {
        self.is_holding.send_replace(false);
        let mut state = self.state.lock();
        state.fault = None;
        if let Some(socket) = state.socket.take() {
            let (listener, mock) = (socket.listen(128).unwrap(), self.clone());
            tokio::spawn(async move {
                loop {
                    let (stream, _) = listener.accept().await.unwrap();
                    let (mock, tls) = (mock.clone(), mock.state.lock().tls.clone());
                    tokio::spawn(async move {
                        let Some(tls) = tls else {
                            return mock.serve(stream).await;
                        };
                        let stream = tls.accept(stream).await.map_err(io::Error::other)?;
                        mock.serve(stream).await
                    });
                }
            });
        }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        Vec::from_iter(self.requests().into_iter().map(|request| request.line))
    }

    /// The id in each request for a schema.
    pub(crate) fn ids(&self) -> Vec<i32> {
        let id = |line: &String| line.strip_prefix("GET /schemas/ids/")?.parse().ok();
        self.lines().iter().filter_map(id).collect()
    }

    /// The `Authorization` header of each request.
    pub(crate) fn authorizations(&self) -> Vec<String> {
        let header = |it: &Request| it.header("authorization").unwrap_or("none").to_owned();
        self.requests().iter().map(header).collect()
    }

    /// How many requests the client gave up while they were held.
    pub(crate) fn hang_ups(&self) -> usize {
        self.state.lock().hang_ups
    }

    pub(crate) async fn asked(&self, times: usize) {
        until(|| self.state.lock().requests.len() >= times).await;
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let request = Request::read(&mut stream).await?;
        let (line, mut is_holding) = (request.line.clone(), self.is_holding.subscribe());
        self.state.lock().requests.push(request);
        let is_wanted = tokio::select! {
            _ = is_holding.wait_for(|is_holding| !is_holding) => true,
            _ = stream.read_u8() => false,
        };
        if !is_wanted {
            self.state.lock().hang_ups += 1;
            return Ok(());
        }
        let reply = {
            let state = self.state.lock();
            state.fault.as_ref().or(state.routes.get(&line)).cloned()
        };
        let reply = reply.unwrap_or_else(|| Reply::error(40403, "Schema not found"));
        reply.write(&mut stream).await
    }
}
