//! Decides which settings a client may set, and applies them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::settings::bare;
use crate::{ConfError, Declared, Scope, Settings, Value, keys};

/// The prefixes of other products' keys, which drivers and old scripts send unasked.
const FOREIGN: [&str; 8] = [
    "hive.",
    "spark.",
    "mapred.",
    "mapreduce.",
    "tez.",
    "kyuubi.client.",
    "kyuubi.engine.type",
    "kyuubi.session.name",
];

#[derive(Debug, PartialEq)]
pub enum Effect {
    Set,
    /// The value was ignored, for the given reason.
    Ignored(&'static str),
}

fn is_listed(key: &str, list: &[String]) -> bool {
    let key = Settings::declared(key).map_or(bare(key), |declared| declared.key).to_lowercase();
    list.iter().any(|listed| {
        let listed = Settings::declared(listed).map_or(bare(listed), |declared| declared.key).to_lowercase();
        listed.strip_suffix('*').map_or(key == listed, |prefix| key.starts_with(prefix))
    })
}

/// Returns whether `key` is one of Hive's or Spark's, which another kind of engine may know.
pub fn is_for_other_engines(key: &str) -> bool {
    bare(key) == key && FOREIGN.iter().any(|prefix| key.starts_with(prefix))
}

impl Settings {
    /// The settings of a session that `user` opens. As in Kyuubi, a variable that is named like a setting sets it.
    pub fn for_login(
        &self,
        user: &str,
        settings: &BTreeMap<String, String>,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, ConfError> {
        let is_setting = |key: &str| key.contains('.') && (bare(key) != key || Self::declared(key).is_ok());
        let mut session = self.for_user(user);
        for (key, value) in settings.iter().chain(variables.iter().filter(|(key, _)| is_setting(key))) {
            session.set_from(Scope::Login, key, value)?;
        }
        Ok(session)
    }

    /// Sets a value for a client whose session is open.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Effect, ConfError> {
        self.set_from(Scope::Limit, key, value)
    }

    fn is_foreign(&self, key: &str, value: &str) -> bool {
        let is_known_type = || {
            value.eq_ignore_ascii_case(keys::ENGINE_TYPE.declared.default)
                || self.has_engine_type(value.trim())
        };
        key == "kyuubi.engine.type" && !is_known_type()
            || FOREIGN.iter().any(|prefix| key.starts_with(prefix)) && Self::declared(key).is_err()
    }

    fn set_from(&mut self, least: Scope, key: &str, value: &str) -> Result<Effect, ConfError> {
        if is_listed(key, &self.get(&keys::RESTRICTED)) {
            return Err(ConfError::Restricted(key.to_owned()));
        } else if is_listed(key, &self.get(&keys::IGNORED)) {
            return Ok(Effect::Ignored("is in session.conf.ignore.list"));
        } else if self.is_foreign(key, value) {
            return Ok(Effect::Ignored("is another product's setting"));
        }
        let declared = Self::declared(key)?;
        if declared.scope < least {
            let rule = match declared.scope {
                Scope::Login => "can be set only when connecting",
                _ => "belongs to the server and cannot be changed by a session",
            };
            return Err(ConfError::NotAllowed { key: declared.key, rule });
        }
        let value = declared.checked(value)?;
        if declared.scope == Scope::Limit {
            self.require_within_limit(declared, &value)?;
        }
        self.client.insert(declared.key, value);
        Ok(Effect::Set)
    }

    fn require_within_limit(&self, declared: &Declared, value: &str) -> Result<(), ConfError> {
        let length =
            |text| Duration::parse(text).ok().filter(|length| !length.is_zero()).unwrap_or(Duration::MAX);
        let limit = self.operators_text(declared);
        if length(value) > length(limit) {
            let expected = format!("at most the server's limit of {limit}");
            return Err(ConfError::BadValue { key: declared.key, value: value.to_owned(), expected });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Routing, ShareLevel};

    fn server(pairs: &[(&str, &str)]) -> Settings {
        let mut settings = Settings::default();
        pairs.iter().for_each(|(key, value)| settings.configure(key, value).unwrap());
        settings
    }

    fn one(key: &str, value: &str) -> BTreeMap<String, String> {
        [(key.to_owned(), value.to_owned())].into()
    }

    #[test]
    fn the_client_is_over_the_user_over_the_server() {
        let (server, none) = (
            server(&[("cube.routing", "off"), ("___bob___.kyuubi.cube.routing", "require")]),
            BTreeMap::new(),
        );
        let routing =
            |user, settings| server.for_login(user, settings, &none).unwrap().get(&keys::CUBE_ROUTING);
        let auto = one("cube.routing", "auto");
        assert_eq!(
            [routing("ann", &none), routing("bob", &none), routing("bob", &auto)],
            [Routing::Off, Routing::Require, Routing::Auto]
        );
    }

    #[test]
    fn a_variable_sets_a_setting_only_if_it_is_named_like_one() {
        let login = |key, value| Settings::default().for_login("ann", &BTreeMap::new(), &one(key, value));
        assert_eq!(
            login("kyuubi.engine.share.level", "group").unwrap().get(&keys::SHARE_LEVEL),
            ShareLevel::Group
        );
        assert!(login("kyuubi.engine.share.levle", "group").is_err());
        assert!(login("warehouse", "Berlin").is_ok() && login("report.day", "1").is_ok());
    }

    #[test]
    fn lists_hold_for_every_spelling() {
        let lists = [
            ("session.conf.restrict.list", "kyuubi.engine.share.*, spark.x"),
            ("session.conf.ignore.list", "cube.routing"),
        ];
        let server = server(&lists);
        for key in [
            "engine.share.level",
            " cubegate.Engine.SHARE.level",
            "kyuubi.engine.share.level.subdomain",
            "spark.x",
        ] {
            assert!(
                matches!(
                    server.for_login("ann", &one(key, "USER"), &BTreeMap::new()),
                    Err(ConfError::Restricted(_))
                ),
                "{key}"
            );
        }
        let mut session = server.for_user("ann");
        assert!(matches!(session.set("kyuubi.CUBE.routing", "off"), Ok(Effect::Ignored(_))));
        assert_eq!(session.get(&keys::CUBE_ROUTING), Routing::Auto);
    }

    #[test]
    fn a_client_cannot_raise_its_limits() {
        let server =
            server(&[("operation.query.timeout", "1m"), ("___bob___.operation.query.timeout", "1h")]);
        let mut ann = server.for_user("ann");
        let allowed = ["1s", "1m", "61s", "0"].map(|value| ann.set("operation.query.timeout", value).is_ok());
        assert_eq!(allowed, [true, true, false, false]);
        assert!(server.for_user("bob").set("operation.query.timeout", "30m").is_ok());
        for declared in keys::ALL.iter().filter(|declared| declared.scope < Scope::Login) {
            let refused = server.for_login("ann", &one(declared.key, declared.default), &BTreeMap::new());
            assert!(matches!(refused, Err(ConfError::NotAllowed { .. })), "{}", declared.key);
        }
        assert!(ann.set("___ann___.operation.query.timeout", "0").is_err());
        assert!(ann.set("engine.share.level", "SERVER").is_err());
    }
}
