//! Start-up, authentication and cancel requests.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use vdb_model::{Error, Result, SqlState};
use vdb_source_sql::net::{self, Endpoint, Socket, Tls, garbled};

use crate::wire::{self, ServerError, put};

/// What names a session in a request to cancel its statement.
#[derive(Clone, Copy, Default)]
pub struct CancelKey {
    process: i32,
    secret: i32,
}

impl CancelKey {
    /// Returns once the server has acted, which it shows by closing the connection.
    pub fn send(self, endpoint: &Endpoint) -> Result<()> {
        endpoint.connect(|mut socket, tls| {
            negotiate(endpoint, &mut socket, tls)?;
            put(&mut socket, |out| {
                frontend::cancel_request(self.process, self.secret, out);
                Ok(())
            })?;
            socket.flush()?;
            socket.need(1)
        })
    }
}

fn negotiate(endpoint: &Endpoint, socket: &mut Socket, tls: Tls) -> Result<()> {
    if tls == Tls::Never {
        return Ok(());
    }
    put(socket, |out| {
        frontend::ssl_request(out);
        Ok(())
    })?;
    socket.flush()?;
    socket.need(1)?;
    match socket.take(1)[0] {
        answer @ (b'S' | b'N') => endpoint.secure(socket, tls, answer == b'S'),
        _ => Err(garbled()),
    }
}

/// The state of authentication.
struct Login<'a> {
    endpoint: &'a Endpoint,
    /// An exchange in which the server has yet to prove that it knows the password too.
    scram: Option<ScramSha256>,
    gave_password: bool,
}

impl Login<'_> {
    fn password(&mut self) -> Result<&[u8]> {
        self.gave_password = true;
        match self.endpoint.password() {
            "" => Err(Error::new(SqlState::INVALID_PASSWORD, "the server asks for a password, and none was given")
                .with_hint("Put one in the URL that is attached, or in the user mapping's option \"password\".")),
            password => Ok(password.as_bytes()),
        }
    }

    fn answer(&mut self, socket: &mut Socket, request: &[u8]) -> Result<()> {
        let failed = |cause| {
            Error::new(
                SqlState::CANNOT_CONNECT,
                format!("could not authenticate: {cause}"),
            )
        };
        let (method, data) = request.split_first_chunk().ok_or_else(garbled)?;
        match (u32::from_be_bytes(*method), &mut self.scram) {
            (0, None) if self.endpoint.config.require_password && !self.gave_password => {
                Err(net::password_required())
            }
            (0, None) => Ok(()),
            (3, None) => {
                let password = self.password()?;
                put(socket, |out| frontend::password_message(password, out))
            }
            (5, None) => {
                let hash = md5_hash(
                    self.endpoint.user()?.as_bytes(),
                    self.password()?,
                    *data.first_chunk().ok_or_else(garbled)?,
                );
                put(socket, |out| {
                    frontend::password_message(hash.as_bytes(), out)
                })
            }
            (10, None) => {
                let scram = ScramSha256::new(self.password()?, ChannelBinding::unsupported());
                put(socket, |out| {
                    frontend::sasl_initial_response(
                        SCRAM_SHA_256,
                        self.scram.insert(scram).message(),
                        out,
                    )
                })
            }
            (11, Some(scram)) => {
                scram.update(data).map_err(failed)?;
                put(socket, |out| frontend::sasl_response(scram.message(), out))
            }
            (12, Some(scram)) => {
                scram.finish(data).map_err(failed)?;
                self.scram = None;
                Ok(())
            }
            (2 | 6..=9, None) => Err(Error::new(
                SqlState::CANNOT_CONNECT,
                "the server asks for an authentication method that is not supported",
            )
            .with_hint("Use scram-sha-256, md5, password or cert in its pg_hba.conf.")),
            _ => Err(garbled()),
        }
    }
}

/// Connects and authenticates.
pub fn log_in(endpoint: &Endpoint) -> Result<(Socket, CancelKey)> {
    let (user, database) = (endpoint.user()?, endpoint.config.location.database());
    let settings = [
        ("user", user),
        ("database", database.as_deref().unwrap_or(user)),
        ("client_encoding", "UTF8"),
        ("application_name", "vdb"),
    ];
    endpoint.connect(|mut socket, tls| {
        negotiate(endpoint, &mut socket, tls)?;
        put(&mut socket, |out| frontend::startup_message(settings, out))?;
        let mut login = Login {
            endpoint,
            scram: None,
            gave_password: false,
        };
        let (mut key, mut accepted) = (CancelKey::default(), false);
        loop {
            socket.flush()?;
            match wire::next(&mut socket)? {
                (b'R', request) => {
                    let request = request.to_vec();
                    login.answer(&mut socket, &request)?;
                    accepted = request == [0; 4];
                }
                (b'E', body) => return Err(ServerError::parse(body).error),
                (b'K', &[a, b, c, d, e, f, g, h]) => {
                    (key.process, key.secret) = (
                        i32::from_be_bytes([a, b, c, d]),
                        i32::from_be_bytes([e, f, g, h]),
                    )
                }
                (b'S' | b'N', _) => {}
                (b'Z', _) if accepted => break,
                _ => return Err(garbled()),
            }
        }
        socket.logged_in();
        Ok((socket, key))
    })
}
