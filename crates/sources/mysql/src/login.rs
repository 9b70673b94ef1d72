//! The handshake and authentication.

use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::{CapabilityFlags, MariadbCapabilities};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;
use vdb_model::{Error, Result, SqlState};
use vdb_source_sql::net::{self, Endpoint, Tls, garbled};

use crate::errors::ServerError;
use crate::wire::Wire;

const LARGEST_PACKET: u32 = 1 << 30;
const UTF8MB4_GENERAL_CI: u8 = 45;
/// Neither `LOCAL_FILES` nor `MULTI_STATEMENTS` is among them.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(CapabilityFlags::CLIENT_DEPRECATE_EOF);

/// What the server said of itself.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    pub connection_id: u32,
    pub mariadb: bool,
    pub version: (u16, u16, u16),
    /// Whether it takes a statement's parameters in bulk, and an execution sent with its prepare.
    pub bulk: bool,
}

struct Login<'a> {
    endpoint: &'a Endpoint,
    tls: bool,
    nonce: Vec<u8>,
}

impl Context for &Login<'_> {
    fn pass(&self) -> &[u8] {
        self.endpoint.password().as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        self.endpoint.is_unix()
    }

    fn is_tls_transport(&self) -> bool {
        self.tls
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

impl Login<'_> {
    fn start(&self, plugin: &AuthPlugin<'_>) -> Result<AuthProc> {
        let usable = match plugin {
            AuthPlugin::MysqlNativePassword
            | AuthPlugin::CachingSha2Password
            | AuthPlugin::Sha256Password => true,
            AuthPlugin::MysqlClearPassword => {
                self.endpoint.is_unix() || (self.tls && self.endpoint.verifies_server())
            }
            _ => false,
        };
        AuthProc::init(plugin).ok().filter(|_| usable).ok_or_else(|| {
            let message = format!("the account's authentication method {} is not supported", String::from_utf8_lossy(plugin.as_bytes()));
            Error::new(SqlState::CANNOT_CONNECT, message).with_hint(
                "Use mysql_native_password or caching_sha2_password. A password in clear text is sent only with sslmode verify-ca or verify-full.",
            )
        })
    }

    fn answer(&self, plugin: &mut AuthProc, challenge: &[u8]) -> Result<Option<Vec<u8>>> {
        let response = plugin.run(self, challenge).map_err(|cause| {
            Error::new(
                SqlState::CANNOT_CONNECT,
                format!("could not authenticate: {cause}"),
            )
        })?;
        Ok(response.data().map(<[u8]>::to_vec))
    }

    /// Answers the server's challenges until it decides.
    fn finish(&mut self, wire: &mut Wire, mut plugin: AuthProc) -> Result<()> {
        loop {
            wire.socket.flush()?;
            let answer = match wire.packet()? {
                [0, ..] => return Ok(()),
                [0xff, error @ ..] => return Err(ServerError::parse(error).into()),
                packet @ [0xfe, ..] => {
                    let switch: AuthSwitchRequest<'_> =
                        ParseBuf(packet).parse(()).map_err(|_| garbled())?;
                    self.nonce = switch.plugin_data().to_vec();
                    plugin = self.start(&switch.auth_plugin())?;
                    self.answer(&mut plugin, &self.nonce)?
                }
                [1, challenge @ ..] | challenge => self.answer(&mut plugin, challenge)?,
            };
            answer.inspect(|answer| wire.reply(answer));
        }
    }
}

fn send(wire: &mut Wire, message: &dyn MySerialize) {
    let mut payload = Vec::new();
    message.serialize(&mut payload);
    wire.reply(&payload);
}

/// Connects and authenticates.
pub fn log_in(endpoint: &Endpoint) -> Result<(Wire, Server)> {
    // An account without a password refuses one, but over a Unix socket the server may ignore it.
    if endpoint.config.require_password && (endpoint.password().is_empty() || endpoint.is_unix()) {
        return Err(net::password_required());
    }
    endpoint.user()?;
    endpoint.connect(|socket, tls| handshake(endpoint, Wire::new(socket), tls))
}

fn handshake(endpoint: &Endpoint, mut wire: Wire, tls: Tls) -> Result<(Wire, Server)> {
    let greeting = match wire.packet()? {
        [0xff, error @ ..] => return Err(ServerError::parse(error).into()),
        packet => ParseBuf(packet)
            .parse::<HandshakePacket<'_>>(())
            .map_err(|_| garbled())?
            .into_owned(),
    };
    let mariadb_version = greeting.maria_db_server_version_parsed();
    let mariadb = greeting.server_version_str().contains("MariaDB");
    let version = mariadb_version
        .or(greeting.server_version_parsed())
        .unwrap_or_default();
    if !greeting.capabilities().contains(CAPABILITIES) {
        let message = format!(
            "server version {} is too old",
            greeting.server_version_str()
        );
        return Err(Error::unsupported(message)
            .with_hint("MySQL 5.7 and MariaDB 10.2 are the oldest whose protocol is spoken."));
    }
    let extended = greeting.mariadb_ext_capabilities()
        & MariadbCapabilities::MARIADB_CLIENT_STMT_BULK_OPERATIONS;
    let server = Server {
        connection_id: greeting.connection_id(),
        mariadb,
        version,
        bulk: mariadb && !extended.is_empty(),
    };

    let database = endpoint.config.location.database();
    let mut capabilities = CAPABILITIES;
    capabilities.set(CapabilityFlags::CLIENT_CONNECT_WITH_DB, database.is_some());
    let offered = greeting
        .capabilities()
        .contains(CapabilityFlags::CLIENT_SSL);
    if offered && tls != Tls::Never {
        capabilities |= CapabilityFlags::CLIENT_SSL;
        send(
            &mut wire,
            &SslRequest::new(capabilities, LARGEST_PACKET, UTF8MB4_GENERAL_CI)
                .with_mariadb_capabilities(extended),
        );
        wire.socket.flush()?;
    }
    endpoint.secure(&mut wire.socket, tls, offered)?;

    let mut login = Login {
        endpoint,
        tls: wire.socket.is_tls(),
        nonce: greeting.nonce(),
    };
    let method = greeting
        .auth_plugin()
        .filter(|method| *method == AuthPlugin::CachingSha2Password);
    let method = method.unwrap_or(AuthPlugin::MysqlNativePassword);
    let mut plugin = login.start(&method)?;
    let proof = login.answer(&mut plugin, &login.nonce)?;
    let (user, database) = (
        endpoint.user()?.as_bytes(),
        database.as_deref().map(str::as_bytes),
    );
    let response = HandshakeResponse::new(
        proof,
        version,
        Some(user),
        database,
        Some(method),
        capabilities,
        None,
        LARGEST_PACKET,
    );
    send(&mut wire, &response.with_mariadb_ext_capabilities(extended));
    login.finish(&mut wire, plugin)?;
    wire.socket.logged_in();
    Ok((wire, server))
}
