//! Makes a connection, and has one request at a time answered on it.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::BufMut;
use parking_lot::Mutex;
use socket2::{Domain, Type};

use super::address::Address;
use super::sasl::Sasl;
use super::tls::Tls;
use super::wire::{Api, Decoder, Encode, invalid};
use super::{fetch, metadata, offsets};
use crate::client::{Code, Failure};

const API_VERSIONS: Api = Api {
    name: "ApiVersions",
    key: 18,
    version: 0,
    is_flexible: false,
};

/// `broker.address.family`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Any,
    V4,
    V6,
}

/// How sockets are set up. A buffer size of 0 is the system's.
pub(crate) struct Socket {
    pub(crate) family: Family,
    pub(crate) send_buffer: usize,
    pub(crate) receive_buffer: usize,
    pub(crate) keepalive: bool,
    pub(crate) no_delay: bool,
}

pub(crate) struct Dialer {
    client_id: Arc<str>,
    socket: Socket,
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    max_answer_bytes: usize,
    /// Those that may be in use, or `None` once they have been shut down.
    streams: Mutex<Option<Vec<Weak<TcpStream>>>>,
}

pub(super) trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

/// A socket that another thread can shut down.
#[derive(Debug)]
pub(super) struct Tcp(Arc<TcpStream>);

/// After any error it is of no more use.
pub(crate) struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    tcp: Arc<TcpStream>,
    address: Address,
    client_id: Arc<str>,
    max_answer_bytes: usize,
    last_request: i32,
    timeout: Duration,
    /// When to sign in again, before the broker ends its SASL session.
    expires_at: Option<Instant>,
}

impl Dialer {
    pub(crate) fn new(
        client_id: &str,
        socket: Socket,
        (tls, sasl): (Option<Tls>, Option<Sasl>),
        max_answer_bytes: usize,
    ) -> Self {
        Self {
            client_id: client_id.into(),
            socket,
            tls,
            sasl,
            max_answer_bytes,
            streams: Mutex::new(Some(Vec::new())),
        }
    }

    /// Each step of it has `timeout`, and so has each request until another is set.
    pub(crate) fn dial(&self, address: &Address, timeout: Duration) -> Result<Connection, Failure> {
        self.sasl.as_ref().map_or(Ok(()), Sasl::check_ready)?;
        let dialed = self.connect(address, timeout);
        let tcp = dialed.map_err(|cause| broken(address, "cannot connect", &cause))?;
        let plain = Tcp(Arc::clone(&tcp));
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => tls.handshake(address, plain)?,
            None => Box::new(plain),
        };
        let mut connection = Connection {
            stream: BufReader::new(stream),
            tcp,
            address: address.clone(),
            client_id: Arc::clone(&self.client_id),
            max_answer_bytes: self.max_answer_bytes,
            last_request: 0,
            timeout,
            expires_at: None,
        };
        connection.check_versions()?;
        self.sign_in(&mut connection)?;
        Ok(connection)
    }

    /// Signs in again if the session is near its end. With `None` it takes a new connection: the
    /// broker may have closed this one, and lets none sign in twice within a second.
    pub(crate) fn reuse(&self, mut connection: Connection) -> Option<Connection> {
        if connection.expires_at.is_some_and(|at| at <= Instant::now()) {
            self.sign_in(&mut connection).ok()?;
            tracing::debug!(broker = %connection.address, "signed in again on an open connection");
        }
        Some(connection)
    }

    fn sign_in(&self, connection: &mut Connection) -> Result<(), Failure> {
        if let Some(sasl) = &self.sasl {
            let began = Instant::now();
            let lifetime = sasl.sign_in(connection)?;
            connection.expires_at = lifetime.and_then(|all| began.checked_add(all / 4 * 3));
        }
        Ok(())
    }

    /// Ends every request under way, and refuses new connections.
    pub(crate) fn shut_down(&self) {
        let streams = self.streams.lock().take().unwrap_or_default();
        for stream in streams.iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn connect(&self, address: &Address, timeout: Duration) -> io::Result<Arc<TcpStream>> {
        let mut result = Err(io::Error::other("the name has no address"));
        let found = (address.host.as_str(), address.port).to_socket_addrs()?;
        let mut found: Vec<_> = found.filter(|ip| self.socket.family.has(ip)).collect();
        // One that never answers must not cost every connection its timeout.
        fastrand::shuffle(&mut found);
        for ip in found {
            result = result.or_else(|_| self.socket.connect(ip, timeout));
        }
        let stream = Arc::new(result?);
        let mut streams = self.streams.lock();
        let streams = streams.as_mut().ok_or(ErrorKind::ConnectionAborted)?;
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        Ok(stream)
    }
}

impl Family {
    fn has(self, ip: &SocketAddr) -> bool {
        self == Self::Any || ip.is_ipv4() == (self == Self::V4)
    }
}

impl Socket {
    fn connect(&self, ip: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        let socket = socket2::Socket::new(Domain::for_address(ip), Type::STREAM, None)?;
        // A system may refuse a size, which is no reason to read nothing.
        if self.send_buffer > 0 {
            let _ = socket.set_send_buffer_size(self.send_buffer);
        }
        if self.receive_buffer > 0 {
            let _ = socket.set_recv_buffer_size(self.receive_buffer);
        }
        socket.set_keepalive(self.keepalive)?;
        socket.set_tcp_nodelay(self.no_delay)?;
        socket.connect_timeout(&ip.into(), timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(socket.into())
    }
}

impl Connection {
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// How long the broker may be silent.
    pub(crate) fn set_timeout(&mut self, timeout: Duration) -> Result<(), Failure> {
        if std::mem::replace(&mut self.timeout, timeout) == timeout {
            return Ok(());
        }
        let set = self.tcp.set_read_timeout(Some(timeout));
        set.map_err(|cause| broken(&self.address, "cannot set a timeout", &cause))
    }

    pub(super) fn call<T>(
        &mut self,
        api: Api,
        body: &[u8],
        decode: impl FnOnce(&mut Decoder<'_>) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let answer = self
            .send(api, body)
            .and_then(|()| self.receive(api, decode));
        answer.map_err(|cause| {
            let mut failure = broken(&self.address, &format!("{} failed", api.name), &cause);
            // Before that, it is more likely some other protocol than a large answer.
            if cause.kind() == ErrorKind::FileTooLarge && api.key == fetch::API.key {
                failure.code = Code::MessageSizeTooLarge;
            }
            // Under TLS 1.3, a broker refuses our certificate only after the handshake.
            if api.key == API_VERSIONS.key && Tls::has_caused(&cause) {
                failure.code = Code::Ssl;
            }
            failure
        })
    }

    fn send(&mut self, api: Api, body: &[u8]) -> io::Result<()> {
        self.last_request = self.last_request.wrapping_add(1) & i32::MAX;
        let mut frame = Vec::with_capacity(body.len() + self.client_id.len() + 16);
        frame.put_i32(0);
        frame.put_i16(api.key);
        frame.put_i16(api.version);
        frame.put_i32(self.last_request);
        frame.put_short_text(&self.client_id);
        if api.is_flexible {
            frame.put_no_tags();
        }
        frame.put_slice(body);
        let len = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        self.stream.get_mut().write_all(&frame)
    }

    fn receive<T>(
        &mut self,
        api: Api,
        decode: impl FnOnce(&mut Decoder<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let stream: &mut dyn Read = &mut self.stream;
        let mut answer = Decoder(stream.take(8));
        let (len, request) = (answer.i32()?, answer.i32()?);
        if len < 4 || request != self.last_request {
            return Err(invalid("the answer is not to this request"));
        }
        if len as usize > self.max_answer_bytes {
            let limit = self.max_answer_bytes;
            let text = format!("it has {len} bytes, and `receive.message.max.bytes` is {limit}");
            return Err(io::Error::new(ErrorKind::FileTooLarge, text));
        }
        answer.0.set_limit(len as u64 - 4);
        if api.is_flexible {
            answer.skip_tags()?;
        }
        let decoded = decode(&mut answer)?;
        answer.skip(answer.0.limit())?;
        Ok(decoded)
    }

    fn check_versions(&mut self) -> Result<(), Failure> {
        let mut lacking = vec![fetch::API, metadata::API, offsets::API];
        self.call(API_VERSIONS, &[], |answer| {
            let (_error, count) = (answer.i16()?, answer.i32()?);
            for _ in 0..count {
                let (key, versions) = (answer.i16()?, answer.i16()?..=answer.i16()?);
                lacking.retain(|api| api.key != key || !versions.contains(&api.version));
            }
            Ok(())
        })?;
        let Some(Api { name, version, .. }) = lacking.first() else {
            return Ok(());
        };
        let text = format!(
            "the broker {} lacks version {version} of {name}",
            self.address
        );
        Err(Failure::new(Code::Uncovered, text))
    }
}

fn broken(address: &Address, what: &str, cause: &io::Error) -> Failure {
    let cause = match cause.kind() {
        ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "no answer came in time".to_owned(),
        _ => cause.to_string(),
    };
    Failure::new(Code::Other, format!("broker {address}: {what}: {cause}"))
}

impl Read for Tcp {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            // A socket with a timeout is interrupted by any signal, and by a process's resumption.
            match self.0.as_ref().read(into) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                read => return read,
            }
        }
    }
}

impl Write for Tcp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_ref().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
