//! Parses the client's URL, which says where to connect, as whom, and with which settings.

use anyhow::{Context, Result, bail};
use cubegate_protocol::audit::without_secrets;
use cubegate_protocol::tls::Trust;
use cubegate_protocol::{OpenSession, User};

const DEFAULT_PORT: u16 = 10009;

#[derive(Clone)]
pub struct Target {
    pub address: String,
    pub user: User,
    pub password: String,
    /// The servers that the client trusts, or `None` to connect without TLS.
    pub trust: Option<Trust>,
    pub session: OpenSession,
}

impl Target {
    /// Reads a URL of this form:
    /// `[jdbc:hive2://]host[:port][/database][;user=u;password=p;ssl=true;sslTrustStore=ca.pem]`,
    /// followed by `[?key=value;…][#key=value;…]`.
    pub fn parse(url: &str, user: Option<String>) -> Result<Self> {
        let rest = url.strip_prefix("jdbc:hive2://").or(url.strip_prefix("jdbc:kyuubi://")).unwrap_or(url);
        if rest.contains("://") {
            bail!("the address must be HOST:PORT or start with jdbc:hive2://");
        }
        let (rest, variables) = split(rest, '#');
        let (rest, settings) = split(rest, '?');
        let (rest, options) = split(rest, ';');
        let (host, database) = split(rest, '/');
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let address = if has_port { host.to_owned() } else { format!("{host}:{DEFAULT_PORT}") };

        let mut session = OpenSession {
            database: (!database.is_empty()).then(|| database.to_owned()),
            ..Default::default()
        };
        for (list, map) in [(settings, &mut session.settings), (variables, &mut session.variables)] {
            map.extend(pairs(list)?.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        let (mut user, mut password) = (user, std::env::var("CUBEGATE_PASSWORD").unwrap_or_default());
        let (mut uses_tls, mut authorities) = (false, None);
        for (key, value) in pairs(options)? {
            match key {
                "user" => user = user.or(Some(value.to_owned())),
                "password" => password = value.to_owned(),
                "ssl" => uses_tls = value.parse().context("ssl is true or false")?,
                "sslTrustStore" => authorities = Some(std::path::Path::new(value)),
                // The server takes SASL from this client whatever other clients use.
                "auth" if value.eq_ignore_ascii_case("noSasl") => {}
                "transportMode" if value == "binary" => {}
                _ => bail!(
                    "this client does not support '{}' in a URL",
                    without_secrets(&format!("{key}={value}"))
                ),
            }
        }
        if authorities.is_some() && !uses_tls {
            bail!("sslTrustStore needs ssl=true");
        }
        let trust = uses_tls.then(|| Trust::in_authorities(authorities)).transpose()?;
        Ok(Self { address, trust, user: User::new(&user.unwrap_or_else(login_name))?, password, session })
    }
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
}

fn pairs(list: &str) -> Result<Vec<(&str, &str)>> {
    let items = list.split(';').filter(|item| !item.is_empty());
    items
        .map(|item| {
            item.split_once('=').with_context(|| format!("expected KEY=VALUE in the URL, not '{item}'"))
        })
        .collect()
}

fn login_name() -> String {
    nix::unistd::User::from_uid(nix::unistd::getuid())
        .ok()
        .flatten()
        .map(|user| user.name)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jdbc_url_gives_all_its_parts() {
        let target =
            Target::parse("jdbc:hive2://[::1]/sales;user=ann;password=x=y?cube.routing=off#a=b", None)
                .unwrap();
        assert_eq!(
            (target.address.as_str(), target.user.name(), target.password.as_str()),
            ("[::1]:10009", "ann", "x=y")
        );
        assert_eq!(target.session.database.as_deref(), Some("sales"));
        assert_eq!([&target.session.settings["cube.routing"], &target.session.variables["a"]], ["off", "b"]);
    }

    #[test]
    fn options_that_would_be_ignored_are_refused() {
        let refused = Target::parse("jdbc:hive2://host:1/;twoWay=true", None).err().unwrap();
        assert_eq!(refused.to_string(), "this client does not support 'twoWay=true' in a URL");
    }
}
