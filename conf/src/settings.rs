//! Holds the values of the settings in layers, and reads and writes them as a properties file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use crate::{Authentication, Declared, Scope, Setting, Value, keys};

#[derive(Debug, thiserror::Error)]
pub enum ConfError {
    #[error("unknown setting '{key}'{}", .nearest.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default())]
    Unknown { key: String, nearest: Option<&'static str> },
    #[error("setting '{key}' cannot be '{value}': expected {expected}")]
    BadValue { key: &'static str, value: String, expected: String },
    #[error("setting '{key}' {rule}")]
    NotAllowed { key: &'static str, rule: &'static str },
    #[error("setting '{0}' is in session.conf.restrict.list, so a client may not set it")]
    Restricted(String),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: String },
}

type Layer = BTreeMap<&'static str, String>;

/// What the operator has set.
#[derive(Clone, Debug, Default)]
struct Configured {
    server: Layer,
    /// Each user's layer, by name. All copies of the settings share the map, so that a reload reaches them.
    users: Arc<RwLock<BTreeMap<String, Arc<Layer>>>>,
    /// The values of the keys that have `NAME` in them, by key and name.
    named: BTreeMap<&'static str, BTreeMap<String, String>>,
}

/// Values in layers over the defaults: the server's, one user's, and a client's. Each was checked when it was set.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    configured: Arc<Configured>,
    user: Option<Arc<Layer>>,
    pub(crate) client: Layer,
    /// Whether [`Settings::shown`] hides the values that concern the whole server.
    pub hides_server_values: bool,
}

/// Returns the key without its optional prefix, `cubegate.` or `kyuubi.`.
pub(crate) fn bare(key: &str) -> &str {
    let key = key.trim();
    key.strip_prefix("cubegate.").or(key.strip_prefix("kyuubi.")).unwrap_or(key)
}

impl Declared {
    /// Returns what `key` has in place of the `NAME` in this setting's key.
    fn name_in<'a>(&self, key: &'a str) -> Option<&'a str> {
        let (before, after) = self.key.split_once("NAME")?;
        bare(key).strip_prefix(before)?.strip_suffix(after)
    }

    pub(crate) fn checked(&self, value: &str) -> Result<String, ConfError> {
        let value = value.trim().to_owned();
        match (self.check)(&value) {
            Ok(()) => Ok(value),
            Err(expected) => Err(ConfError::BadValue { key: self.key, value, expected }),
        }
    }
}

impl Settings {
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        T::parse(self.text(&setting.declared)).expect("values are checked when set, and defaults by a test")
    }

    fn text(&self, declared: &Declared) -> &str {
        self.client.get(declared.key).map_or_else(|| self.operators_text(declared), String::as_str)
    }

    pub(crate) fn operators_text(&self, declared: &Declared) -> &str {
        let of_user = self.user.as_ref().and_then(|layer| layer.get(declared.key));
        of_user.or(self.configured.server.get(declared.key)).map_or(declared.default, String::as_str)
    }

    /// The value as a client may see it.
    pub fn shown(&self, declared: &Declared) -> &str {
        let is_servers = declared.scope == Scope::Server || declared.key == keys::ENGINE_SQL.declared.key;
        if declared.is_hidden && !self.text(declared).is_empty() || is_servers && self.hides_server_values {
            "(hidden)"
        } else {
            self.text(declared)
        }
    }

    /// Returns a port's number. If the Thrift port is 0, for any free one, so is each port that is not set, which
    /// avoids taken ones without a further setting.
    pub fn port(&self, setting: &Setting<u16>) -> u16 {
        let is_given = self.configured.server.contains_key(setting.declared.key);
        if !is_given && self.get(&keys::THRIFT_PORT) == 0 { 0 } else { self.get(setting) }
    }

    /// The groups of the settings that list the user, in order.
    pub fn groups_of(&self, user: &str) -> Vec<&str> {
        let is_listed =
            |group: &&str| self.get_named(&keys::GROUP_MEMBERS, group).iter().any(|it| it == user);
        self.names(&keys::GROUP_MEMBERS).filter(is_listed).collect()
    }

    /// Returns, in order, the names for which a key with `NAME` in it is set.
    pub fn names<T>(&self, setting: &Setting<T>) -> impl Iterator<Item = &str> + use<'_, T> {
        self.configured
            .named
            .get(setting.declared.key)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .map(String::as_str)
    }

    pub fn get_named<T: Value>(&self, Setting { declared, .. }: &Setting<T>, name: &str) -> T {
        let given = self.configured.named.get(declared.key).and_then(|values| values.get(name));
        T::parse(given.map_or(declared.default, String::as_str)).expect("values are checked when set")
    }

    /// Returns `engine.type`, unless that is Cubegate's own.
    pub fn other_engine_type(&self) -> Option<String> {
        Some(self.get(&keys::ENGINE_TYPE).to_lowercase())
            .filter(|name| name != keys::ENGINE_TYPE.declared.default)
    }

    /// Whether the operator has described this other kind of engine.
    pub fn has_engine_type(&self, name: &str) -> bool {
        self.names(&keys::TYPE_ADDRESS)
            .chain(self.names(&keys::TYPE_COMMAND))
            .any(|it| it.eq_ignore_ascii_case(name))
    }

    pub fn checks_passwords(&self) -> bool {
        matches!(self.get(&keys::AUTHENTICATION), Authentication::File | Authentication::Ldap)
    }

    /// The operator's values with those for `user` on top, and no client's.
    pub fn for_user(&self, user: &str) -> Self {
        let user = self.configured.users.read().get(user).cloned();
        Self { configured: self.configured.clone(), user, client: Layer::new(), hides_server_values: false }
    }

    /// Takes over all `___user___` values, for later calls of [`Settings::for_user`] on any copy.
    pub fn adopt_users_of(&self, newer: &Self) {
        let users = newer.configured.users.read().clone();
        *self.configured.users.write() = users;
    }

    pub fn without_client(&self) -> Self {
        Self { client: Layer::new(), ..self.clone() }
    }

    /// Finds a setting by its key, with or without the prefix `cubegate.` or `kyuubi.`.
    pub fn declared(key: &str) -> Result<&'static Declared, ConfError> {
        let bare = match bare(key) {
            // Kyuubi's names for these two mention its engine.
            "session.engine.spark.max.lifetime" => keys::ENGINE_LIFETIME.declared.key,
            "session.engine.spark.max.initial.wait" => keys::ENGINE_FIRST_WAIT.declared.key,
            "spark.sql.session.timeZone" | "hive.local.time.zone" => keys::TIME_ZONE.declared.key,
            other => other,
        };
        keys::ALL.iter().copied().find(|declared| declared.key.eq_ignore_ascii_case(bare)).ok_or_else(|| {
            let by_distance =
                keys::ALL.iter().map(|declared| (strsim::levenshtein(declared.key, bare), declared.key));
            let nearest = by_distance.min().filter(|(distance, _)| *distance <= 3).map(|(_, key)| key);
            ConfError::Unknown { key: key.trim().to_owned(), nearest }
        })
    }

    /// Sets a value as the operator. `___bob___.key` is for that user alone.
    pub fn configure(&mut self, key: &str, value: &str) -> Result<(), ConfError> {
        let configured = Arc::make_mut(&mut self.configured);
        if let Some((declared, name)) = keys::ALL.iter().find_map(|it| Some((it, it.name_in(key)?))) {
            let is_group = declared.key == keys::GROUP_MEMBERS.declared.key;
            if is_group && value.contains('#') {
                let expected = "names; a comment needs a line of its own".to_owned();
                return Err(ConfError::BadValue { key: declared.key, value: value.to_owned(), expected });
            }
            // Names other than those of groups become parts of paths and subdomains.
            let is_plain =
                !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
            if !is_group && !is_plain {
                let rule = "needs a NAME of letters, digits, _ and -";
                return Err(ConfError::NotAllowed { key: declared.key, rule });
            }
            let name = if is_group { name.to_owned() } else { name.to_lowercase() };
            configured.named.entry(declared.key).or_default().insert(name, declared.checked(value)?);
        } else if let Some((user, key)) =
            key.trim().strip_prefix("___").and_then(|rest| rest.rsplit_once("___."))
        {
            let declared = Self::declared(key)?;
            if declared.scope == Scope::Server {
                return Err(ConfError::NotAllowed {
                    key: declared.key,
                    rule: "belongs to the whole server, not to one user",
                });
            }
            Arc::make_mut(configured.users.write().entry(user.to_owned()).or_default())
                .insert(declared.key, declared.checked(value)?);
        } else {
            let declared = Self::declared(key)?;
            configured.server.insert(declared.key, declared.checked(value)?);
        }
        Ok(())
    }

    /// Sets a value over all layers.
    pub fn impose<T>(&mut self, Setting { declared, .. }: &Setting<T>, value: &str) -> Result<(), ConfError> {
        self.client.insert(declared.key, declared.checked(value)?);
        Ok(())
    }

    /// Lays a UTF-8 properties file over these values. `-` is the standard input.
    pub fn load(&mut self, path: &Path) -> Result<(), ConfError> {
        let in_file = |cause: String| ConfError::File { path: path.to_owned(), cause };
        // Another OS user may read this process's input, but not open it again.
        let text = if path == "-" {
            std::io::read_to_string(std::io::stdin())
        } else {
            std::fs::read_to_string(path)
        };
        let text = text.map_err(|error| in_file(error.to_string()))?;
        for line in java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| in_file(error.to_string()))?;
            if let java_properties::LineContent::KVPair(key, value) = line.content() {
                self.configure(key, value)
                    .map_err(|error| in_file(format!("line {}: {error}", line.line_number())))?;
            }
        }
        Ok(())
    }

    /// What the operator has set, as a file that [`Settings::load`] reads.
    pub fn to_properties(&self) -> std::io::Result<Vec<u8>> {
        let Configured { server, users, named } = self.configured.as_ref();
        let mut bytes = Vec::new();
        let mut pairs = Vec::from_iter(server.iter().map(|(key, value)| ((*key).to_owned(), value.clone())));
        for (user, layer) in users.read().iter() {
            pairs.extend(layer.iter().map(|(key, value)| (format!("___{user}___.{key}"), value.clone())));
        }
        for (key, values) in named {
            pairs.extend(values.iter().map(|(name, value)| (key.replace("NAME", name), value.clone())));
        }
        let mut writer = java_properties::PropertiesWriter::new_with_encoding(&mut bytes, encoding_rs::UTF_8);
        for (key, value) in &pairs {
            writer.write(key, value).map_err(std::io::Error::other)?;
        }
        writer.finish().map_err(std::io::Error::other)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Routing;

    fn loaded(bytes: &[u8]) -> Result<Settings, ConfError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        let mut settings = Settings::default();
        settings.load(file.path()).map(|()| settings)
    }

    #[test]
    fn every_default_is_valid() {
        for declared in keys::ALL {
            assert_eq!((declared.check)(declared.default), Ok(()), "{}", declared.key);
        }
    }

    #[test]
    fn durations_read_in_each_spelling() {
        for text in ["PT30M", "30m", "1800000", "pt0.5h"] {
            assert_eq!(Duration::parse(text), Ok(Duration::from_secs(1800)), "{text}");
        }
        assert_eq!(Duration::parse("P1D"), Ok(Duration::from_secs(86_400)));
        assert!(Duration::parse("-5m").is_err());
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let settings =
            loaded("\u{feff}kyuubi.cube.routing = OFF \r\n# note\r\nwarehouse: Lager/März\r\n".as_bytes())
                .unwrap();
        assert_eq!(settings.get(&keys::CUBE_ROUTING), Routing::Off);
        assert_eq!(settings.get(&keys::WAREHOUSE), "Lager/März");
    }

    #[test]
    fn values_survive_being_written_out() {
        let mut settings = Settings::default();
        settings.configure("warehouse", "a b\\c=#倉庫").unwrap();
        settings.configure("___Bob___.engine.threads", "3").unwrap();
        settings.configure("group.a.b.members", "ann, Bob").unwrap();
        let read = loaded(&settings.to_properties().unwrap()).unwrap();
        assert_eq!(
            (read.for_user("Bob").get(&keys::ENGINE_THREADS), read.groups_of("Bob")),
            (3, vec!["a.b"])
        );
        assert_eq!((read.for_user("bob").get(&keys::ENGINE_THREADS), read.groups_of("bob")), (0, vec![]));
        assert_eq!(loaded(&settings.to_properties().unwrap()).unwrap().get(&keys::WAREHOUSE), "a b\\c=#倉庫");
    }

    #[test]
    fn mistakes_are_named() {
        let typo = loaded(b"\nengine.memroy=1GB").unwrap_err().to_string();
        assert!(
            typo.ends_with("line 2: unknown setting 'engine.memroy'; did you mean 'engine.memory'?"),
            "{typo}"
        );
        let per_user = loaded(b"___bob___.warehouse=x").unwrap_err().to_string();
        assert!(
            per_user.ends_with("setting 'warehouse' belongs to the whole server, not to one user"),
            "{per_user}"
        );
    }
}
