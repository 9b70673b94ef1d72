//! Packets, and the answers that they make up. Reading can be interrupted and resumed anywhere.

use vdb_model::{Error, Result, SqlState};
use vdb_source_sql::net::{Socket, garbled};

use crate::errors::ServerError;

/// A packet of this size is continued by the next.
const FULL_PACKET: usize = 0xff_ffff;
const HEADER: usize = 4;

pub const COM_QUIT: u8 = 0x01;
pub const COM_QUERY: u8 = 0x03;
pub const COM_STMT_PREPARE: u8 = 0x16;
pub const COM_STMT_EXECUTE: u8 = 0x17;
pub const COM_STMT_CLOSE: u8 = 0x19;
pub const COM_STMT_BULK_EXECUTE: u8 = 0xfa;

/// Reads a packet's fields. A field that is not there gives `None`.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(bytes)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    /// A length-encoded integer.
    #[inline]
    pub fn integer(&mut self) -> Option<u64> {
        let size = match self.array()? {
            [0xfc] => 2,
            [0xfd] => 3,
            [0xfe] => 8,
            [small] => return Some(small.into()),
        };
        Some(
            self.bytes(size)?
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    /// A length-encoded string.
    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.integer()?;
        self.bytes(length as usize)
    }
}

/// Appends a length-encoded string.
pub fn put_string(bytes: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(bytes.len()) {
        Ok(length @ ..0xfb) => out.push(length),
        _ => {
            out.push(0xfe);
            out.extend((bytes.len() as u64).to_le_bytes());
        }
    }
    out.extend_from_slice(bytes);
}

/// How a command ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Done {
    /// Returned or found.
    pub rows: u64,
    /// The first key generated, or the statement prepared.
    pub id: u64,
}

/// A piece of an answer. The last is `Done` or `Failed`.
pub enum Event<'a> {
    Column(&'a [u8]),
    Row(&'a [u8]),
    Done(Done),
    Failed(ServerError),
}

/// The place within an answer.
#[derive(Clone, Copy)]
enum Phase {
    Start,
    /// Definitions still to come of a result's columns.
    Columns(u64),
    Rows(u64),
    /// Definitions still to come of a prepared statement's parameters and columns.
    Statement {
        id: u32,
        params: u16,
        columns: u16,
    },
}

/// A socket that carries packets.
pub struct Wire {
    pub socket: Socket,
    /// The number of the next packet within its exchange.
    sequence: u8,
    /// The parts so far of a payload that spans packets, or the last such payload.
    long: Vec<u8>,
    continuing: bool,
    phase: Phase,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            sequence: 0,
            long: Vec::new(),
            continuing: false,
            phase: Phase::Start,
        }
    }

    /// Adds the next packet of the login to the output.
    pub fn reply(&mut self, payload: &[u8]) {
        let last = payload.len().is_multiple_of(FULL_PACKET).then_some(&[][..]);
        for part in payload.chunks(FULL_PACKET).chain(last) {
            self.socket
                .output
                .extend(&(part.len() as u32).to_le_bytes()[..3]);
            self.socket.output.push(self.sequence);
            self.socket.output.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
        }
    }

    /// Adds a command, whose code is the payload's first byte, to the output.
    pub fn request(&mut self, payload: &[u8]) {
        self.sequence = 0;
        self.reply(payload);
    }

    pub fn command(&mut self, code: u8, argument: &[u8]) {
        self.request(&[&[code], argument].concat());
    }

    /// The next payload.
    #[inline]
    pub fn packet(&mut self) -> Result<&[u8]> {
        if !self.continuing && !self.long.is_empty() {
            self.long = Vec::new();
        }
        loop {
            self.socket.need(HEADER)?;
            let header = self.socket.received();
            let length =
                usize::from(header[0]) | usize::from(header[1]) << 8 | usize::from(header[2]) << 16;
            self.sequence = header[3].wrapping_add(1);
            self.socket.need(HEADER + length)?;
            if length < FULL_PACKET && !self.continuing {
                return Ok(&self.socket.take(HEADER + length)[HEADER..]);
            }
            self.long
                .extend_from_slice(&self.socket.take(HEADER + length)[HEADER..]);
            self.continuing = length == FULL_PACKET;
            if !self.continuing {
                return Ok(&self.long);
            }
        }
    }

    /// The next piece of the answer to the oldest command, which is a prepare if `preparing`.
    #[inline]
    pub fn event(&mut self, preparing: bool) -> Result<Event<'_>> {
        if !matches!(self.phase, Phase::Rows(_)) {
            return self.heading(preparing);
        }
        self.socket.need(HEADER + 1)?;
        let start = self.socket.received();
        let ends = !self.continuing
            && (start[HEADER] == 0xff || (start[HEADER] == 0xfe && start[..3] != [0xff; 3]));
        if ends {
            let packet = self.packet()?;
            let failure = (packet.first() == Some(&0xff)).then(|| ServerError::parse(&packet[1..]));
            let rows = match std::mem::replace(&mut self.phase, Phase::Start) {
                Phase::Rows(rows) => rows,
                _ => 0,
            };
            return Ok(failure.map_or(Event::Done(Done { rows, id: 0 }), Event::Failed));
        }
        if let Phase::Rows(rows) = &mut self.phase {
            *rows += 1;
        }
        self.packet().map(Event::Row)
    }

    /// Reads what comes before any rows. Those packets are short, so each is waited for whole first.
    fn heading(&mut self, preparing: bool) -> Result<Event<'_>> {
        loop {
            if let Phase::Statement {
                id,
                params: 0,
                columns: 0,
            } = self.phase
            {
                self.phase = Phase::Start;
                return Ok(Event::Done(Done {
                    rows: 0,
                    id: id.into(),
                }));
            }
            self.socket.need(HEADER)?;
            let header = self.socket.received();
            let length = HEADER + u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize;
            self.socket.need(length)?;
            let mut fields = Fields(&self.socket.received()[HEADER..length]);
            let (next, event) = match (self.phase, fields.0.first()) {
                (_, Some(0xff)) => (
                    Phase::Start,
                    Some(Event::Failed(ServerError::parse(&fields.0[1..]))),
                ),
                (Phase::Start, Some(0)) if preparing => {
                    let [_, a, b, c, d, c0, c1, p0, p1] = fields.array().ok_or_else(garbled)?;
                    let (id, params, columns) = (
                        u32::from_le_bytes([a, b, c, d]),
                        u16::from_le_bytes([p0, p1]),
                        u16::from_le_bytes([c0, c1]),
                    );
                    (
                        Phase::Statement {
                            id,
                            params,
                            columns,
                        },
                        None,
                    )
                }
                (Phase::Start, Some(0)) => {
                    let (rows, id) = fields
                        .integer()
                        .and(fields.integer())
                        .zip(fields.integer())
                        .ok_or_else(garbled)?;
                    (Phase::Start, Some(Event::Done(Done { rows, id })))
                }
                (Phase::Start, Some(0xfb)) => {
                    self.socket.close();
                    return Err(Error::new(
                        SqlState::INSUFFICIENT_PRIVILEGE,
                        "the server asked for a local file, which is refused",
                    ));
                }
                (Phase::Start, _) => (
                    Phase::Columns(fields.integer().filter(|&n| n > 0).ok_or_else(garbled)?),
                    None,
                ),
                (
                    Phase::Statement {
                        id,
                        params: params @ 1..,
                        columns,
                    },
                    _,
                ) => (
                    Phase::Statement {
                        id,
                        params: params - 1,
                        columns,
                    },
                    None,
                ),
                (phase, _) => {
                    self.phase = match phase {
                        Phase::Statement {
                            id,
                            params,
                            columns,
                        } => Phase::Statement {
                            id,
                            params,
                            columns: columns - 1,
                        },
                        Phase::Columns(left @ 2..) => Phase::Columns(left - 1),
                        _ => Phase::Rows(0),
                    };
                    return Ok(Event::Column(&self.socket.take(length)[HEADER..]));
                }
            };
            self.phase = next;
            self.socket.take(length);
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }
}
