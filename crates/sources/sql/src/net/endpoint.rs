//! Where a server is, and how to secure the connection to it.

use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use native_tls::{Certificate, Identity, TlsConnector};
use vdb_model::{Config, Error, OptionKind, OptionSpec, Result, Scope, SqlState, thread};

use super::Socket;
use super::socket::Plain;

const MODES: &[&str] = &[
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

/// The options of every network source.
pub const OPTIONS: &[OptionSpec] = &[
    OptionSpec::new("sslmode", &[Scope::Server], OptionKind::OneOf(MODES)),
    OptionSpec::new("sslrootcert", &[Scope::Server], OptionKind::Path),
    OptionSpec::new(
        "sslcert",
        &[Scope::Server, Scope::Mapping],
        OptionKind::Path,
    ),
    OptionSpec::new("sslkey", &[Scope::Server, Scope::Mapping], OptionKind::Path),
    crate::IDLE_OPTION,
    crate::QUERY_OPTION,
];

/// Whether one attempt to connect uses TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    Never,
    IfOffered,
    Always,
}

/// A server and the settings for reaching it. It holds secrets.
#[derive(Clone)]
pub struct Endpoint {
    pub config: Config,
    /// A name, an address, or the path of a Unix socket.
    pub host: String,
    pub port: u16,
    /// How long the source waits for an idle client before it lets go of its locks.
    pub idle_timeout: Duration,
    mode: String,
    connector: Arc<OnceLock<TlsConnector>>,
}

impl Endpoint {
    pub fn new(config: &Config, default_port: u16) -> Result<Self> {
        let mut options = config.options.clone();
        for (name, value) in config.location.0.query_pairs() {
            if name != "sslmode" {
                return Err(Error::new(
                    SqlState::INVALID_OPTION,
                    format!("invalid URL parameter \"{name}\""),
                )
                .with_hint("The URL takes only sslmode. Give other settings as options."));
            }
            options.0.entry(name.into()).or_insert(value.into());
        }
        let known = |mode: &str| MODES.contains(&mode).then(|| mode.to_owned());
        let mode = options.read("sslmode", &format!("one of {}", MODES.join(", ")), known)?;
        Ok(Self {
            config: config.clone(),
            host: config.location.host().unwrap_or_else(|| "localhost".into()),
            port: config.location.port().unwrap_or(default_port),
            idle_timeout: crate::idle_timeout(config)?,
            mode: mode.unwrap_or_else(|| "prefer".into()),
            connector: Arc::default(),
        })
    }

    pub fn is_unix(&self) -> bool {
        self.host.starts_with('/')
    }

    /// Whether a TLS connection is known to end at the right server.
    pub fn verifies_server(&self) -> bool {
        self.mode.starts_with("verify")
    }

    pub fn user(&self) -> Result<&str> {
        self.config.credentials.get("user").ok_or_else(|| {
            Error::new(SqlState::CANNOT_CONNECT, "no user name was given").with_hint(
                "Put one in the URL that is attached, or in the user mapping's option \"user\".",
            )
        })
    }

    pub fn password(&self) -> &str {
        self.config.credentials.get("password").unwrap_or_default()
    }

    /// Opens a socket and runs `log_in` on it, within the connect timeout. As in libpq, `allow` and
    /// `prefer` try the other way after a refusal.
    pub fn connect<T>(&self, log_in: impl Fn(Socket, Tls) -> Result<T>) -> Result<T> {
        let (first, second) = match self.mode.as_str() {
            _ if self.is_unix() => (Tls::Never, None),
            "disable" => (Tls::Never, None),
            "allow" => (Tls::Never, Some(Tls::Always)),
            "prefer" => (Tls::IfOffered, Some(Tls::Never)),
            _ => (Tls::Always, None),
        };
        let outcome = log_in(self.open()?, first);
        match (outcome, second) {
            (Err(error), Some(second)) if is_about_tls(&error, second) => {
                log_in(self.open()?, second).map_err(|_| error)
            }
            (outcome, _) => outcome,
        }
    }

    fn open(&self) -> Result<Socket> {
        let (host, port, limit) = (self.host.clone(), self.port, self.config.connect_timeout);
        let (sender, receiver) = mpsc::channel();
        // Resolving a name cannot be interrupted, so it is left to a thread.
        thread::spawn(move || sender.send(dial(&host, port, limit)).is_ok())?;
        let stream = thread::receive(&receiver)?.ok_or_else(super::closed)?;
        stream.map(|stream| Socket::new(stream, limit)).map_err(|cause| {
            let place = if self.is_unix() { self.host.clone() } else { format!("{}:{port}", self.host) };
            Error::new(SqlState::CANNOT_CONNECT, format!("could not connect to {place}: {cause}"))
                .with_hint("Check the host and port, and that the server is running and accepts connections from this machine.")
        })
    }

    /// Starts TLS if the attempt and the server both want it.
    pub fn secure(&self, socket: &mut Socket, tls: Tls, offered: bool) -> Result<()> {
        match (tls, offered) {
            (Tls::Never, _) | (Tls::IfOffered, false) => Ok(()),
            (Tls::Always, false) => Err(Error::new(
                SqlState::CANNOT_CONNECT,
                "the server does not offer TLS",
            )
            .with_hint("Enable TLS on the server, or set the option sslmode to prefer.")),
            (_, true) => {
                let connector = match self.connector.get() {
                    Some(connector) => connector,
                    None => {
                        let built = self.build_connector()?;
                        self.connector.get_or_init(|| built)
                    }
                };
                socket.start_tls(connector, &self.host)
            }
        }
    }

    fn file(&self, option: &str) -> Result<Option<Vec<u8>>> {
        let path = self
            .config
            .credentials
            .get(option)
            .or(self.config.options.get(option))
            .map(Path::new);
        path.map(|path| std::fs::read(path).map_err(|cause| Error::io("read", path, &cause)))
            .transpose()
    }

    fn build_connector(&self) -> Result<TlsConnector> {
        let invalid = |option: &str, cause: &dyn std::fmt::Display| {
            Error::new(
                SqlState::INVALID_PARAMETER,
                format!("invalid {option}: {cause}"),
            )
            .with_hint(
                "Give certificates in PEM form, and the key as unencrypted PKCS #8 in PEM form.",
            )
        };
        let mut builder = TlsConnector::builder();
        let roots = self.file("sslrootcert")?;
        builder.danger_accept_invalid_certs(
            !self.verifies_server() && (self.mode != "require" || roots.is_none()),
        );
        builder.danger_accept_invalid_hostnames(self.mode != "verify-full");
        if let Some(roots) = roots {
            builder.disable_built_in_roots(true);
            for root in Certificate::stack_from_pem(&roots)
                .map_err(|cause| invalid("sslrootcert", &cause))?
            {
                builder.add_root_certificate(root);
            }
        } else if self.mode == "verify-ca" {
            // Anyone can get a certificate from a public authority, so only its name proves anything.
            return Err(invalid(
                "sslmode",
                &"verify-ca needs the option sslrootcert",
            ));
        }
        match (self.file("sslcert")?, self.file("sslkey")?) {
            (Some(certificate), Some(key)) => {
                builder.identity(
                    Identity::from_pkcs8(&certificate, &key)
                        .map_err(|cause| invalid("sslcert or sslkey", &cause))?,
                );
            }
            (None, None) => {}
            _ => return Err(invalid("sslcert or sslkey", &"each needs the other")),
        }
        builder
            .build()
            .map_err(|cause| invalid("TLS settings", &cause))
    }
}

/// Whether an attempt with `other` might succeed where one failed with this error.
fn is_about_tls(error: &Error, other: Tls) -> bool {
    match other {
        Tls::Never => error.state == super::socket::TLS_FAILED || &error.state.0 == b"28000",
        _ => error.state.0.starts_with(b"28"),
    }
}

fn dial(host: &str, port: u16, limit: Duration) -> std::io::Result<Plain> {
    if host.starts_with('/') {
        let stream = UnixStream::connect(host)?;
        stream.set_nonblocking(true)?;
        return Ok(Plain::Unix(stream));
    }
    let mut outcome = Err(std::io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| {
            if limit.is_zero() {
                TcpStream::connect(address)
            } else {
                TcpStream::connect_timeout(&address, limit)
            }
        });
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
    Ok(Plain::Tcp(stream))
}
