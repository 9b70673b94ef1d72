//! A buffered socket. An interrupted call loses no bytes, so the exchange can be resumed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use native_tls::{HandshakeError, TlsConnector, TlsStream};
use rustix::event::{PollFd, PollFlags, Timespec};
use vdb_model::interrupt::{self, Interrupt};
use vdb_model::{Error, Result, SqlState, Traffic};

use super::closed;
use super::spin::Spin;

const BUFFER: usize = 256 * 1024;
/// Servers send a long answer in pieces of 8 or 16 kB. Being woken for each takes the processor from
/// both sides, so the pieces are left to gather for this long.
const GATHERING: Duration = Duration::from_micros(400);
/// The state of a failed TLS handshake.
pub(super) const TLS_FAILED: SqlState = SqlState(*b"08004");

pub(super) enum Plain {
    Tcp(TcpStream),
    Unix(UnixStream),
}

enum Stream {
    Plain(Plain),
    Tls(Box<TlsStream<TcpStream>>),
    Closed,
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Stream {
    fn io(&mut self) -> Result<&mut dyn Duplex> {
        match self {
            Self::Plain(Plain::Tcp(stream)) => Ok(stream),
            Self::Plain(Plain::Unix(stream)) => Ok(stream),
            Self::Tls(stream) => Ok(stream),
            Self::Closed => Err(closed()),
        }
    }

    fn fd(&self) -> Result<BorrowedFd<'_>> {
        match self {
            Self::Plain(Plain::Tcp(stream)) => Ok(stream.as_fd()),
            Self::Plain(Plain::Unix(stream)) => Ok(stream.as_fd()),
            Self::Tls(stream) => Ok(stream.get_ref().as_fd()),
            Self::Closed => Err(closed()),
        }
    }
}

/// A connection to a server. Any failure closes it.
pub struct Socket {
    stream: Stream,
    /// `input[start..end]` has been received and not consumed.
    input: Vec<u8>,
    start: usize,
    end: usize,
    /// Bytes to send with the next [`flush`](Self::flush).
    pub output: Vec<u8>,
    written: usize,
    /// When logging in must be over.
    deadline: Option<Instant>,
    spin: Spin,
    /// The bytes received before the latest request.
    asked_at: u64,
    pub traffic: Traffic,
}

impl Socket {
    pub(super) fn new(stream: Plain, login_limit: Duration) -> Self {
        Self {
            stream: Stream::Plain(stream),
            input: vec![0; BUFFER],
            start: 0,
            end: 0,
            output: Vec::new(),
            written: 0,
            deadline: (!login_limit.is_zero()).then(|| Instant::now() + login_limit),
            spin: Spin::default(),
            asked_at: 0,
            traffic: Traffic::default(),
        }
    }

    /// Lifts the connect timeout.
    pub fn logged_in(&mut self) {
        self.deadline = None;
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stream, Stream::Closed)
    }

    pub fn close(&mut self) {
        self.stream = Stream::Closed;
        self.output.clear();
        self.written = 0;
    }

    fn fail(&mut self, cause: &io::Error) -> Error {
        self.close();
        closed().with_detail(format!("The system said: {cause}."))
    }

    pub(super) fn start_tls(&mut self, connector: &TlsConnector, host: &str) -> Result<()> {
        // Bytes that came before the handshake must not pass for protected ones.
        let (Stream::Plain(Plain::Tcp(stream)), []) = (
            std::mem::replace(&mut self.stream, Stream::Closed),
            self.received(),
        ) else {
            return Err(super::garbled());
        };
        let mut attempt = connector.connect(host, stream);
        loop {
            match attempt {
                Ok(stream) => {
                    self.stream = Stream::Tls(Box::new(stream));
                    return Ok(());
                }
                Err(HandshakeError::WouldBlock(handshake)) => {
                    self.wait(handshake.get_ref().as_fd(), PollFlags::IN)?;
                    attempt = handshake.handshake();
                }
                Err(HandshakeError::Failure(cause)) => {
                    return Err(Error::new(TLS_FAILED, format!("TLS handshake with {host} failed: {cause}"))
                        .with_hint("Check the options sslmode and sslrootcert, and the name in the server's certificate."));
                }
            }
        }
    }

    /// Waits for the socket, but no longer than the interval between checks for an interrupt.
    fn wait(&self, fd: BorrowedFd<'_>, events: PollFlags) -> Result<()> {
        interrupt::check()?;
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline)
        {
            return Err(super::unanswered());
        }
        let limit = Timespec::try_from(interrupt::POLL).map_err(Error::internal)?;
        // Whatever is wrong with the socket shows in the read or write that follows.
        let _ = rustix::event::poll(&mut [PollFd::from_borrowed_fd(fd, events)], Some(&limit));
        Ok(())
    }

    /// What has been received and not consumed.
    #[inline]
    pub fn received(&self) -> &[u8] {
        &self.input[self.start..self.end]
    }

    /// Consumes bytes that have been received, and gives them.
    #[inline]
    pub fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.input[self.start - length..self.start]
    }

    /// Waits until `length` bytes have been received.
    #[inline]
    pub fn need(&mut self, length: usize) -> Result<()> {
        while self.end - self.start < length {
            self.await_more()?;
        }
        Ok(())
    }

    fn await_more(&mut self) -> Result<()> {
        let mut gathers = self.traffic.bytes - self.asked_at > BUFFER as u64;
        while !self.receive()? {
            if std::mem::take(&mut gathers) {
                std::thread::sleep(GATHERING);
            } else if !self.spin.goes_on() {
                self.wait(self.stream.fd()?, PollFlags::IN)?;
            }
        }
        self.spin.answered();
        Ok(())
    }

    /// Takes in what has arrived, without waiting. Answers whether anything had.
    pub fn receive(&mut self) -> Result<bool> {
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            self.input.truncate(BUFFER);
            self.input.shrink_to(BUFFER);
        } else if self.input.len() - self.end < BUFFER / 4 {
            self.input.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            if self.end > self.input.len() / 2 {
                self.input.resize(self.input.len() * 2, 0);
            }
        }
        match self.stream.io()?.read(&mut self.input[self.end..]) {
            Ok(0) => {
                self.close();
                Err(closed())
            }
            Ok(length) => {
                self.end += length;
                self.traffic.bytes += length as u64;
                Ok(true)
            }
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            Err(cause) => Err(self.fail(&cause)),
        }
    }

    /// Takes in all that has arrived, and so finds out whether the server has closed the connection.
    pub fn notice_closing(&mut self) {
        while self.receive().is_ok_and(|more| more) {}
    }

    /// Sends as much of the output as takes no waiting, and closes.
    pub fn hang_up(&mut self) {
        let _ = Interrupt::new(|| true).govern(|| self.flush());
        self.close();
    }

    /// Sends any output, as a round trip.
    pub fn send(&mut self) -> Result<()> {
        if !self.output.is_empty() {
            self.traffic.round_trips += 1;
            self.flush()?;
            self.spin.asked();
            self.asked_at = self.traffic.bytes;
        }
        Ok(())
    }

    /// Sends the output. It reads meanwhile, since a server whose answers pile up stops reading.
    pub fn flush(&mut self) -> Result<()> {
        while self.written < self.output.len() {
            match self.stream.io()?.write(&self.output[self.written..]) {
                Ok(length) => self.written += length,
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    if !self.receive()? {
                        self.wait(self.stream.fd()?, PollFlags::IN | PollFlags::OUT)?;
                    }
                }
                Err(cause) => return Err(self.fail(&cause)),
            }
        }
        self.output.clear();
        self.output.shrink_to(4 * BUFFER);
        self.written = 0;
        Ok(())
    }
}
