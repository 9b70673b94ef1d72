//! Messages.

use bytes::BytesMut;
use vdb_model::{Error, Result, SqlState};
use vdb_source_sql::net::{self, Socket, garbled};

const HEADER: usize = 5;
/// The server's own limit on a message.
const LARGEST_MESSAGE: usize = 1 << 30;

/// Adds the messages that `write` makes to the output.
pub fn put(
    socket: &mut Socket,
    write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
) -> Result<()> {
    let mut buffer = BytesMut::new();
    write(&mut buffer).map_err(|cause| {
        Error::new(
            SqlState::LIMIT_EXCEEDED,
            format!("could not form a request: {cause}"),
        )
    })?;
    socket.output.extend_from_slice(&buffer);
    Ok(())
}

/// The next message's tag and body.
#[inline]
pub fn next(socket: &mut Socket) -> Result<(u8, &[u8])> {
    socket.need(HEADER)?;
    let &[tag, a, b, c, d] = socket.received().first_chunk().ok_or_else(garbled)?;
    let length = u32::from_be_bytes([a, b, c, d]) as usize + 1;
    if !(HEADER..=LARGEST_MESSAGE).contains(&length) {
        return Err(garbled());
    }
    socket.need(length)?;
    Ok((tag, &socket.take(length)[HEADER..]))
}

/// The values of a DataRow message; the inner `None` is NULL.
pub struct Values<'a>(&'a [u8]);

impl<'a> Values<'a> {
    #[inline]
    pub fn new(body: &'a [u8]) -> Self {
        Self(body.get(2..).unwrap_or_default())
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (length, rest) = self.0.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (value, rest) = rest.split_at_checked(length.unwrap_or(0))?;
        self.0 = rest;
        Some(length.map(|_| value))
    }
}

/// A column of a RowDescription message.
pub struct Field<'a> {
    pub name: &'a [u8],
    pub type_oid: u32,
    pub modifier: i32,
}

pub fn fields(body: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut rest = body.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (name, after) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        let (fixed, after) = after[1..].split_first_chunk::<18>()?;
        rest = after;
        Some(Field {
            name,
            type_oid: u32::from_be_bytes(*fixed[6..].first_chunk()?),
            modifier: i32::from_be_bytes(*fixed[12..].first_chunk()?),
        })
    })
}

/// An ErrorResponse message.
pub struct ServerError {
    pub error: Error,
    /// Whether the server closes the connection after it.
    pub fatal: bool,
}

impl ServerError {
    pub fn parse(body: &[u8]) -> Self {
        let field = |code: u8| {
            let found = body
                .split(|&byte| byte == 0)
                .find(|field| field.first() == Some(&code))?;
            Some(String::from_utf8_lossy(&found[1..]).into_owned())
        };
        let state = field(b'C')
            .and_then(|code| SqlState::parse(&code))
            .unwrap_or(SqlState::SOURCE_ERROR);
        let state = match state {
            SqlState::LOCK_NOT_AVAILABLE => SqlState::DEADLOCK,
            // A prepared statement's result has changed its type. The message may be translated.
            SqlState::NOT_SUPPORTED if field(b'R').as_deref() == Some("RevalidateCachedQuery") => {
                SqlState::TYPE_MISMATCH
            }
            _ => state,
        };
        let mut error = Error::new(state, field(b'M').unwrap_or_default());
        error = field(b'D').into_iter().fold(error, Error::with_detail);
        error = field(b'H').into_iter().fold(error, Error::with_hint);
        Self {
            error,
            fatal: field(b'V').is_some_and(|severity| severity != "ERROR"),
        }
    }

    /// The error with which a session that had logged in has ended.
    pub fn into_closed(self) -> Error {
        net::closed().with_detail(format!("The server said: {}", self.error))
    }
}
