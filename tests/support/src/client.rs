//! A blocking Redis client.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::Socket;

use crate::wire::{encode, read_reply};
use crate::{PATIENCE, Value};

/// How long [`Client::no_reply_yet`] listens.
const SILENCE: Duration = Duration::from_millis(100);

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

/// One connection. It reads RESP2 and RESP3 alike: send `HELLO 3` to switch.
pub struct Client {
    stream: BufReader<Box<dyn Transport>>,
    socket: Arc<Socket>,
}

impl Client {
    /// Connects to `host:port`, or to a Unix socket if the address starts with `/`.
    #[track_caller]
    pub fn connect(addr: impl Display) -> Self {
        Self::try_connect(addr).expect("connect")
    }

    pub fn try_connect(addr: impl Display) -> io::Result<Self> {
        let socket = dial(&addr.to_string())?;
        let stream = BufReader::new(Box::new(Shared(socket.clone())) as _);
        Ok(Self { stream, socket })
    }

    /// Connects with TLS to a server named `localhost`. [`Certificates`](crate::Certificates)
    /// makes the `config`.
    #[track_caller]
    pub fn connect_tls(addr: impl Display, config: ClientConfig) -> Self {
        Self::try_connect_tls(addr, config).expect("connect with TLS")
    }

    /// In TLS 1.3 a refused client certificate shows only at the first read.
    pub fn try_connect_tls(addr: impl Display, config: ClientConfig) -> io::Result<Self> {
        let socket = dial(&addr.to_string())?;
        let name = "localhost".try_into().map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
        tls.complete_io(&mut &*socket)?;
        let stream = BufReader::new(Box::new(StreamOwned::new(tls, Shared(socket.clone()))) as _);
        Ok(Self { stream, socket })
    }

    /// Sends a command, split on spaces, and reads the reply.
    #[track_caller]
    pub fn call(&mut self, command: impl AsRef<str>) -> Value {
        match self.try_call(&command) {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to {:?}: {error}", command.as_ref()),
        }
    }

    pub fn try_call(&mut self, command: impl AsRef<str>) -> io::Result<Value> {
        self.try_send(command)?;
        self.try_read()
    }

    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Value {
        self.try_call_args(args).expect("a reply")
    }

    pub fn try_call_args(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.try_send_raw(encode(args))?;
        self.try_read()
    }

    /// Sends a command, split on spaces, and returns the reply's exact bytes.
    #[track_caller]
    pub fn call_raw(&mut self, command: impl AsRef<str>) -> Vec<u8> {
        self.send(command);
        self.read_raw()
    }

    /// Sends the commands in one write, then reads a reply for each.
    #[track_caller]
    pub fn pipeline(&mut self, commands: &[impl AsRef<str>]) -> Vec<Value> {
        self.send_all(commands);
        let replies: io::Result<_> = commands.iter().map(|_| self.try_read()).collect();
        replies.expect("a reply to each command")
    }

    /// Sends a command, split on spaces.
    #[track_caller]
    pub fn send(&mut self, command: impl AsRef<str>) {
        self.try_send(command).expect("send");
    }

    pub fn try_send(&mut self, command: impl AsRef<str>) -> io::Result<()> {
        self.try_send_raw(encode_words(command))
    }

    /// Sends the commands, each split on spaces, in one write.
    #[track_caller]
    pub fn send_all(&mut self, commands: &[impl AsRef<str>]) {
        self.send_raw(commands.iter().flat_map(encode_words).collect::<Vec<u8>>());
    }

    #[track_caller]
    pub fn send_args(&mut self, args: &[impl AsRef<[u8]>]) {
        self.send_raw(encode(args));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send_raw(bytes).expect("send");
    }

    pub fn try_send_raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let stream = self.stream.get_mut();
        stream.write_all(bytes.as_ref())?;
        stream.flush()
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        read_reply(&mut self.stream).map(|(value, _)| value)
    }

    /// The next reply's exact bytes.
    #[track_caller]
    pub fn read_raw(&mut self) -> Vec<u8> {
        self.try_read_raw().expect("a reply")
    }

    pub fn try_read_raw(&mut self) -> io::Result<Vec<u8>> {
        read_reply(&mut self.stream).map(|(_, raw)| raw)
    }

    /// Whether the connection stays open and silent for a tenth of a second.
    pub fn no_reply_yet(&mut self) -> bool {
        self.is_silent_for(SILENCE)
    }

    /// Whether the connection stays open and silent for `period`. It consumes nothing.
    pub fn is_silent_for(&mut self, period: Duration) -> bool {
        let usual = self.socket.read_timeout().unwrap_or(Some(PATIENCE));
        // These fail only on a closed socket, which the read then reports.
        let _ = self.socket.set_read_timeout(Some(period));
        let silent = self.has_input().is_err_and(|error| is_timeout(&error));
        let _ = self.socket.set_read_timeout(usual);
        silent
    }

    /// Waits for whatever comes next, and says whether it is the end of the connection.
    /// To assert that a connection is open, send it a PING instead.
    pub fn is_closed(&mut self) -> bool {
        self.has_input()
            .map_or_else(|error| !is_timeout(&error), |has_input| !has_input)
    }

    /// Closes the sending half of the socket. Replies can still be read.
    #[track_caller]
    pub fn half_close(&mut self) {
        self.socket.shutdown(Shutdown::Write).expect("half-close");
    }

    /// Replaces [`PATIENCE`] as the limit on each read and write.
    #[track_caller]
    pub fn set_timeout(&mut self, timeout: Duration) {
        set_timeouts(&self.socket, timeout).expect("set the timeouts");
    }

    /// The socket, for its address or its options.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    fn has_input(&mut self) -> io::Result<bool> {
        loop {
            match self.stream.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result.map(|bytes| !bytes.is_empty()),
            }
        }
    }
}

fn encode_words(command: impl AsRef<str>) -> Vec<u8> {
    let words = command.as_ref().split(' ').filter(|word| !word.is_empty());
    encode(&words.collect::<Vec<_>>())
}

fn dial(addr: &str) -> io::Result<Arc<Socket>> {
    let socket = if addr.starts_with('/') {
        Socket::from(UnixStream::connect(addr)?)
    } else {
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        Socket::from(stream)
    };
    set_timeouts(&socket, PATIENCE)?;
    Ok(Arc::new(socket))
}

fn set_timeouts(socket: &Socket, timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// Lets the stream and the client share one descriptor: some tests open thousands of clients.
struct Shared(Arc<Socket>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
