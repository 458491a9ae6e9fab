//! Checks a connection's options, and turns them into the server to reach and the way to log in.

use std::fmt::Display;
use std::time::Duration;

use cubegate_base::error::{Result, bail, failure, on_file, suggestion};
use cubegate_conf::{Period, Value};
use cubegate_storage::catalog::{Column, WrittenOptions};
use datafusion::error::DataFusionError;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Disabled,
    Preferred,
    Required,
    Verified,
}

/// The options that a connection to one kind of server has.
#[derive(PartialEq)]
pub struct ServerKind {
    /// The word after TYPE, as messages show it.
    pub name: &'static str,
    pub options: &'static [&'static str],
    /// The options that must be given. The first names the host.
    pub required: &'static [&'static str],
    /// The usual port, or `None` if the hosts are a list that has their ports.
    pub default_port: Option<u16>,
    /// `Preferred` can be chosen only where it is the default.
    pub default_tls: Tls,
}

/// A server, and how to log in to it.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// The connection's name, or `None` if a stream has the options itself.
    pub connection: Option<String>,
    pub kind: &'static ServerKind,
    options: WrittenOptions,
    /// The host, or Kafka's list of brokers.
    pub host: String,
    pub port: u16,
    pub tls: Tls,
    pub timeout: Duration,
}

impl Endpoint {
    pub fn new(
        connection: Option<String>,
        kind: &'static ServerKind,
        options: WrittenOptions,
    ) -> Result<Self> {
        let known = kind.options;
        let option = |key: &str| options.get(key).map(String::as_str);
        if let Some(key) = options.keys().find(|key| !known.contains(&key.as_str())) {
            let hint = suggestion(key, known.iter().copied());
            bail!(
                Invalid,
                "unknown option '{key}' of a {} connection: there are {}{hint}",
                kind.name,
                known.join(", ")
            );
        } else if let Some((key, _)) = options.iter().find(|(_, value)| value.contains('\0')) {
            bail!(Invalid, "option {key} has a NUL character");
        } else if options.contains_key("password") && options.contains_key("password_file") {
            bail!(Invalid, "give the option password or password_file, not both");
        }
        let mut needed = kind.required.to_vec();
        match option("sasl_mechanism").map(str::to_uppercase).as_deref() {
            Some("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => needed.push("user"),
            None if !known.contains(&"sasl_mechanism") || !options.contains_key("user") => {}
            _ => bail!(
                Invalid,
                "a user of Kafka needs the option sasl_mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
            ),
        }
        if let Some(key) = needed.iter().find(|key| option(key).is_none_or(str::is_empty)) {
            bail!(Invalid, "a {} connection needs the option {key}", kind.name);
        }

        let tls = match option("tls").map(str::to_lowercase).as_deref() {
            None => kind.default_tls,
            Some("preferred") if kind.default_tls == Tls::Preferred => Tls::Preferred,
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
            port: option("port")
                .map_or(Ok(kind.default_port.unwrap_or(0)), u16::parse)
                .map_err(invalid("port"))?,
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

    /// Makes an error that names the server. Its kind is `Storage`, since `Unavailable` would be taken for this
    /// engine's failure.
    pub fn failure(&self, cause: impl Display) -> DataFusionError {
        let Self { host, port, .. } = self;
        let server = match self.kind.default_port {
            None => format!("Kafka at {host}"),
            Some(_) => format!("{} at {host}:{port}", self.kind.name),
        };
        match &self.connection {
            Some(name) => failure!(Storage, "connection {name} ({server}): {cause}"),
            None => failure!(Storage, "{server}: {cause}"),
        }
    }
}

pub struct Definition {
    /// The table's name, as the server spells it.
    pub name: String,
    /// The columns, and how many of the last are partition columns. An error says why the table cannot be read.
    pub columns: Result<(Vec<Column>, usize)>,
}
