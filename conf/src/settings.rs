use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::{Declared, Scope, Setting, Value, keys};

#[derive(Debug, thiserror::Error)]
pub enum ConfError {
    #[error("unknown setting '{key}'{}", .nearest.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default())]
    Unknown { key: String, nearest: Option<&'static str> },
    #[error("setting '{key}' cannot be '{value}': expected {expected}")]
    BadValue { key: &'static str, value: String, expected: String },
    #[error("setting '{0}' belongs to the server and cannot be changed by a session")]
    ServerOnly(&'static str),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: String },
}

/// Values laid over the defaults. Each was checked when it was set.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    values: BTreeMap<&'static str, String>,
}

impl Settings {
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        T::parse(self.text(&setting.declared)).expect("values are checked when set, and defaults by a test")
    }

    pub fn text(&self, declared: &Declared) -> &str {
        self.values.get(declared.key).map_or(declared.default, String::as_str)
    }

    /// Finds a setting by its key, with or without the prefix `cubegate.` or `kyuubi.`.
    pub fn declared(key: &str) -> Result<&'static Declared, ConfError> {
        let key = key.trim();
        let bare = key.strip_prefix("cubegate.").or(key.strip_prefix("kyuubi.")).unwrap_or(key);
        keys::ALL.iter().copied().find(|declared| declared.key.eq_ignore_ascii_case(bare)).ok_or_else(|| {
            let by_distance =
                keys::ALL.iter().map(|declared| (strsim::levenshtein(declared.key, bare), declared.key));
            let nearest = by_distance.min().filter(|(distance, _)| *distance <= 3).map(|(_, key)| key);
            ConfError::Unknown { key: key.to_owned(), nearest }
        })
    }

    /// Sets a value on behalf of whoever acts in `scope`.
    pub fn set(&mut self, scope: Scope, key: &str, value: &str) -> Result<&'static Declared, ConfError> {
        let declared = Self::declared(key)?;
        if scope == Scope::Session && declared.scope == Scope::Server {
            return Err(ConfError::ServerOnly(declared.key));
        }
        let value = value.trim().to_owned();
        if let Err(expected) = (declared.check)(&value) {
            return Err(ConfError::BadValue { key: declared.key, value, expected });
        }
        self.values.insert(declared.key, value);
        Ok(declared)
    }

    /// Lays a UTF-8 properties file over these values.
    pub fn load(&mut self, path: &Path) -> Result<(), ConfError> {
        let in_file = |cause: String| ConfError::File { path: path.to_owned(), cause };
        let text = std::fs::read_to_string(path).map_err(|error| in_file(error.to_string()))?;
        for line in java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| in_file(error.to_string()))?;
            if let java_properties::LineContent::KVPair(key, value) = line.content() {
                self.set(Scope::Server, key, value)
                    .map_err(|error| in_file(format!("line {}: {error}", line.line_number())))?;
            }
        }
        Ok(())
    }

    /// The values that were set, as a file that [`Settings::load`] reads.
    pub fn to_properties(&self) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut writer = java_properties::PropertiesWriter::new_with_encoding(&mut bytes, encoding_rs::UTF_8);
        for (key, value) in &self.values {
            writer.write(key, value).map_err(std::io::Error::other)?;
        }
        writer.finish().map_err(std::io::Error::other)?;
        Ok(bytes)
    }
}

/// Whether a key tunes Hive, Spark or Hadoop. Drivers and old scripts send such keys unasked.
pub fn is_foreign(key: &str) -> bool {
    ["hive.", "spark.", "mapred.", "mapreduce.", "tez."].iter().any(|prefix| key.starts_with(prefix))
}

/// The text of `cubegate-defaults.conf`.
pub fn sample_file() -> String {
    let mut text = String::from(
        "# Cubegate's settings, with their defaults. Copy this file into the home folder to change them.\n\
         # A key may start with \"cubegate.\" or \"kyuubi.\". Durations read 30m, PT30M or milliseconds.\n",
    );
    for declared in keys::ALL {
        let note = if declared.scope == Scope::Session { "\n# A session can SET this." } else { "" };
        let _ = write!(text, "\n# {}{note}\n#{} = {}\n", declared.meaning, declared.key, declared.default);
    }
    text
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
    fn the_sample_file_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/cubegate-defaults.conf");
        if std::env::var_os("UPDATE_EXPECTED").is_some() {
            std::fs::write(path, sample_file()).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), sample_file());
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
        settings.set(Scope::Server, "warehouse", "a b\\c=#倉庫").unwrap();
        assert_eq!(loaded(&settings.to_properties().unwrap()).unwrap().get(&keys::WAREHOUSE), "a b\\c=#倉庫");
    }

    #[test]
    fn mistakes_are_named() {
        let typo = loaded(b"\nengine.memroy=1GB").unwrap_err().to_string();
        assert!(
            typo.ends_with("line 2: unknown setting 'engine.memroy'; did you mean 'engine.memory'?"),
            "{typo}"
        );
        let refused = Settings::default().set(Scope::Session, "engine.memory", "1TB");
        assert!(matches!(refused, Err(ConfError::ServerOnly("engine.memory"))));
    }
}
