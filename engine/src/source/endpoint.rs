//! What a connection's options mean.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use cubegate_conf::{Period, Value};
use cubegate_protocol::Principal;
use datafusion::error::DataFusionError;

use crate::access::Rights;
use crate::catalog::{Catalog, ConnectionKind, Object, Privilege, Settings};
use crate::error::{Result, bail, failure, on_file, suggestion};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Disabled,
    Preferred,
    Required,
    Verified,
}

/// A server, and how to log in to it.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// None if a stream has the options itself.
    pub connection: Option<String>,
    pub kind: ConnectionKind,
    options: Settings,
    /// The host, or Kafka's list of brokers.
    pub host: String,
    pub port: u16,
    pub tls: Tls,
    pub timeout: Duration,
}

impl ConnectionKind {
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Hive => &["host", "port", "timeout"],
            Self::Mysql => {
                &["ca_file", "host", "password", "password_file", "port", "timeout", "tls", "user"]
            }
            Self::Postgresql => &[
                "ca_file",
                "database",
                "host",
                "password",
                "password_file",
                "port",
                "timeout",
                "tls",
                "user",
            ],
            Self::Kafka => &[
                "brokers",
                "ca_file",
                "certificate_file",
                "group",
                "key_file",
                "password",
                "password_file",
                "sasl_mechanism",
                "timeout",
                "tls",
                "user",
            ],
        }
    }
}

impl Endpoint {
    /// If the user may use the connection.
    pub fn of(catalog: &Arc<Catalog>, who: &Principal, connection: &str) -> Result<Self> {
        Rights { catalog, who }.require(Privilege::Usage, &Object::Connection(connection.to_owned()))?;
        let stored = catalog.connection(connection)?;
        Self::new(Some(connection.to_owned()), stored.kind, stored.options.clone())
    }

    pub fn new(connection: Option<String>, kind: ConnectionKind, options: Settings) -> Result<Self> {
        let (known, option) = (kind.options(), |key: &str| options.get(key).map(String::as_str));
        if let Some(key) = options.keys().find(|key| !known.contains(&key.as_str())) {
            let hint = suggestion(key, known.iter().copied());
            bail!(
                Invalid,
                "unknown option '{key}' of a {} connection: there are {}{hint}",
                kind.name(),
                known.join(", ")
            );
        } else if let Some((key, _)) = options.iter().find(|(_, value)| value.contains('\0')) {
            bail!(Invalid, "option {key} has a NUL character");
        } else if options.contains_key("password") && options.contains_key("password_file") {
            bail!(Invalid, "give the option password or password_file, not both");
        }
        let (needed, port): (&[&str], _) =
            match (kind, option("sasl_mechanism").map(str::to_uppercase).as_deref()) {
                (ConnectionKind::Hive, _) => (&["host"], "9083"),
                (ConnectionKind::Mysql, _) => (&["host", "user"], "3306"),
                (ConnectionKind::Postgresql, _) => (&["host", "user"], "5432"),
                (_, Some("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512")) => (&["brokers", "user"], "0"),
                (_, None) if !options.contains_key("user") => (&["brokers"], "0"),
                _ => bail!(
                    Invalid,
                    "a user of Kafka needs the option sasl_mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
                ),
            };
        if let Some(key) = needed.iter().find(|key| option(key).is_none_or(str::is_empty)) {
            bail!(Invalid, "a {} connection needs the option {key}", kind.name());
        }
        let is_kafka = kind == ConnectionKind::Kafka;
        let tls = match option("tls").map(str::to_lowercase).as_deref() {
            None if is_kafka => Tls::Disabled,
            None | Some("preferred") if !is_kafka => Tls::Preferred,
            Some("disabled") => Tls::Disabled,
            Some("required") => Tls::Required,
            Some("verified") => Tls::Verified,
            _ => bail!(
                Invalid,
                "option tls is 'disabled', 'required', 'verified', or for a database 'preferred'"
            ),
        };
        if tls != Tls::Verified && options.contains_key("ca_file") {
            bail!(Invalid, "option ca_file counts only with tls = 'verified'");
        }
        let invalid =
            |key: &'static str| move |expected| failure!(Invalid, "option {key} must be {expected}");
        Ok(Self {
            host: option(needed[0]).unwrap_or_default().to_owned(),
            port: u16::parse(option("port").unwrap_or(port)).map_err(invalid("port"))?,
            timeout: Period::parse(option("timeout").unwrap_or("10s"))
                .map_err(invalid("timeout"))?
                .0
                .min(LONGEST_TIMEOUT),
            connection,
            kind,
            options,
            tls,
        })
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn password(&self) -> Result<Option<String>> {
        let Some(file) = self.option("password_file") else {
            return Ok(self.option("password").map(str::to_owned));
        };
        let text = std::fs::read_to_string(file).map_err(on_file("read", file.as_ref()))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// As Unavailable it would be taken for this engine's failure.
    pub fn failure(&self, cause: impl Display) -> DataFusionError {
        let Self { host, port, .. } = self;
        let server = match self.kind {
            ConnectionKind::Kafka => format!("Kafka at {host}"),
            kind => format!("{} at {host}:{port}", kind.name()),
        };
        match &self.connection {
            Some(name) => failure!(Storage, "connection {name} ({server}): {cause}"),
            None => failure!(Storage, "{server}: {cause}"),
        }
    }
}
