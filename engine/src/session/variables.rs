//! Holds MySQL's system variables, `@@name`, and the user's own variables, `@name`.

use std::collections::BTreeMap;

use Rule::*;
use cubegate_base::error::{Result, bail, failure, invalid_setting, suggestion};
use cubegate_conf::{Settings, keys};
use cubegate_protocol::mysql::{CONNECTION_ID, LONGEST_PACKET, SERVER_VERSION};
use cubegate_protocol::{PRODUCT, VERSION};
use datafusion::scalar::ScalarValue;

use super::SessionState;

/// What setting a variable does.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The variable describes the server, so it can be set only to the value that it has.
    Fixed,
    /// The variable is ON or OFF.
    Switch,
    Count,
    CharacterSet,
    Collation,
    Isolation,
    Modes,
    /// The variable is the setting `sql.time.zone`.
    TimeZone,
}

const ON: &str = "ON";
const OFF: &str = "OFF";

/// The system variables, with their rules and defaults. Those that Cubegate acts on are read through the methods of
/// [`Variables`]. The other switches and counts are about things that it lacks, such as foreign keys, so any value is
/// true of it.
const SYSTEM: &[(&str, Rule, &str)] = &[
    ("auto_increment_increment", Count, "1"),
    ("auto_increment_offset", Count, "1"),
    ("autocommit", Switch, ON),
    ("character_set_client", CharacterSet, CHARACTER_SET),
    ("character_set_connection", CharacterSet, CHARACTER_SET),
    ("character_set_database", CharacterSet, CHARACTER_SET),
    ("character_set_filesystem", Fixed, "binary"),
    ("character_set_results", CharacterSet, CHARACTER_SET),
    ("character_set_server", CharacterSet, CHARACTER_SET),
    ("character_set_system", Fixed, CHARACTER_SET),
    ("collation_connection", Collation, COLLATION),
    ("collation_database", Collation, COLLATION),
    ("collation_server", Collation, COLLATION),
    ("default_storage_engine", Fixed, PRODUCT),
    ("default_week_format", Fixed, "0"),
    ("foreign_key_checks", Switch, ON),
    ("group_concat_max_len", Count, "2147483647"),
    ("have_query_cache", Fixed, "NO"),
    ("have_ssl", Fixed, "DISABLED"),
    ("hostname", Fixed, ""),
    ("information_schema_stats_expiry", Count, "0"),
    ("init_connect", Fixed, ""),
    ("innodb_lock_wait_timeout", Count, "50"),
    ("interactive_timeout", Count, ""),
    ("lc_messages", Fixed, "en_US"),
    ("lc_time_names", Fixed, "en_US"),
    ("license", Fixed, "Apache-2.0"),
    ("local_infile", Fixed, OFF),
    ("lock_wait_timeout", Count, "31536000"),
    ("log_bin", Fixed, OFF),
    ("lower_case_file_system", Fixed, OFF),
    ("lower_case_table_names", Fixed, "1"),
    ("max_allowed_packet", Fixed, ""),
    ("max_execution_time", Count, "0"),
    ("max_join_size", Count, "18446744073709551615"),
    ("net_buffer_length", Count, "16384"),
    ("net_read_timeout", Count, "30"),
    ("net_write_timeout", Count, "60"),
    ("partial_revokes", Fixed, OFF),
    ("performance_schema", Fixed, OFF),
    ("port", Fixed, ""),
    ("protocol_version", Fixed, "10"),
    ("pseudo_thread_id", Fixed, ""),
    ("query_cache_size", Fixed, "0"),
    ("query_cache_type", Fixed, OFF),
    ("read_only", Fixed, OFF),
    ("server_id", Fixed, "0"),
    ("sql_auto_is_null", Switch, OFF),
    ("sql_big_selects", Switch, ON),
    ("sql_log_bin", Switch, OFF),
    (
        "sql_mode",
        Modes,
        "PIPES_AS_CONCAT,ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO",
    ),
    ("sql_notes", Switch, ON),
    ("sql_quote_show_create", Switch, ON),
    ("sql_safe_updates", Switch, OFF),
    ("sql_select_limit", Count, "18446744073709551615"),
    ("system_time_zone", Fixed, "UTC"),
    ("time_zone", TimeZone, ""),
    ("transaction_isolation", Isolation, "READ-COMMITTED"),
    ("transaction_read_only", Switch, OFF),
    ("tx_isolation", Isolation, "READ-COMMITTED"),
    ("tx_read_only", Switch, OFF),
    ("unique_checks", Switch, ON),
    ("version", Fixed, SERVER_VERSION),
    ("version_comment", Fixed, ""),
    ("version_compile_machine", Fixed, std::env::consts::ARCH),
    ("version_compile_os", Fixed, "Linux"),
    ("wait_timeout", Count, ""),
];

#[derive(Clone, Default)]
pub struct Variables {
    /// The system variables that were set.
    system: BTreeMap<&'static str, String>,
    users: BTreeMap<String, ScalarValue>,
}

/// Finds a system variable's declaration. The older `tx_` names are the same variables as the `transaction_` ones.
fn declared(name: &str) -> Result<(&'static str, Rule, &'static str)> {
    let name = name.strip_prefix("tx_").map_or(name.to_owned(), |rest| format!("transaction_{rest}"));
    SYSTEM.iter().find(|(known, ..)| *known == name).copied().ok_or_else(|| {
        failure!(
            VariableNotFound,
            "Unknown system variable '{name}'{}",
            suggestion(&name, SYSTEM.iter().map(|it| it.0))
        )
    })
}

/// Returns the name of a system variable without its `@@` and scope, and whether that scope is `global`.
fn unscoped(name: &str) -> Option<(&str, bool)> {
    let name = name.strip_prefix("@@")?;
    Some(match name.split_once('.') {
        Some((scope @ ("global" | "session" | "local"), name)) => (name, scope == "global"),
        _ => (name, false),
    })
}

impl Variables {
    fn count(&self, name: &str) -> Option<u64> {
        self.system.get(name)?.parse().ok()
    }

    pub fn autocommit(&self) -> bool {
        self.system.get("autocommit").is_none_or(|value| value == ON)
    }

    pub fn is_read_only(&self) -> bool {
        self.system.get("transaction_read_only").is_some_and(|value| value == ON)
    }

    pub fn quotes_names(&self) -> bool {
        self.system.get("sql_mode").is_some_and(|modes| modes.split(',').any(|mode| mode == "ANSI_QUOTES"))
    }

    pub fn select_limit(&self) -> Option<usize> {
        self.count("sql_select_limit")
            .filter(|limit| i64::try_from(*limit).is_ok())
            .and_then(|limit| limit.try_into().ok())
    }

    pub fn timeout(&self) -> Option<std::time::Duration> {
        self.count("max_execution_time").filter(|limit| *limit > 0).map(std::time::Duration::from_millis)
    }

    pub fn bytes(&self) -> usize {
        self.users.iter().map(|(name, value)| name.len() + value.size()).sum()
    }
}

impl SessionState {
    fn system_variable(&self, name: &str, is_global: bool) -> Result<String> {
        let (name, _, default) = declared(name)?;
        let settings = if is_global { &self.settings.without_client() } else { &self.settings };
        Ok(match (self.mysql.system.get(name).filter(|_| !is_global), name) {
            (Some(value), _) => value.clone(),
            (_, "time_zone") => settings.get(&keys::TIME_ZONE).0,
            (_, "hostname") => settings.get(&keys::BIND_HOST),
            (_, "have_ssl") if !settings.get(&keys::CERTIFICATE).is_empty() => "YES".to_owned(),
            (_, "port") => settings.port(&keys::MYSQL_PORT).to_string(),
            (_, "max_allowed_packet") => LONGEST_PACKET.to_string(),
            (_, "version_comment") => format!("{PRODUCT} {VERSION}"),
            (_, "pseudo_thread_id") => self.variables.get(CONNECTION_ID).cloned().unwrap_or_default(),
            (_, "wait_timeout" | "interactive_timeout") => {
                match settings.get(&keys::SESSION_IDLE_TIMEOUT).as_secs() {
                    0 => (365 * 86_400).to_string(),
                    seconds => seconds.to_string(),
                }
            }
            _ => default.to_owned(),
        })
    }

    /// Returns the system variables as SHOW VARIABLES lists them.
    pub fn system_variables(&self, is_global: bool) -> impl Iterator<Item = (&'static str, String)> {
        SYSTEM.iter().filter_map(move |(name, ..)| Some((*name, self.system_variable(name, is_global).ok()?)))
    }

    /// Returns a variable's value. `name` is in lower case, with its `@`. Our own settings are variables too, as in
    /// `@@cube.routing`.
    pub fn variable(&self, name: &str) -> Result<ScalarValue> {
        let Some((name, is_global)) = unscoped(name) else {
            return Ok(self.mysql.users.get(name).cloned().unwrap_or(ScalarValue::Null));
        };
        if name.contains('.') {
            return Ok(self.settings.shown(Settings::declared(name).map_err(invalid_setting)?).into());
        }
        let text = self.system_variable(name, is_global)?;
        Ok(match (text.as_str(), text.parse::<i64>(), text.parse::<u64>()) {
            (ON | OFF, ..) => i64::from(text == ON).into(),
            (_, Ok(number), _) => number.into(),
            (_, _, Ok(number)) => ScalarValue::Decimal128(Some(number.into()), 20, 0),
            _ => text.into(),
        })
    }

    /// Sets a variable, or restores its default if `value` is None. Returns a warning, if there is one.
    pub fn assign(&mut self, name: &str, value: Option<ScalarValue>) -> Result<Option<String>> {
        let Some((name, _)) = unscoped(name) else {
            self.mysql.users.insert(name.to_owned(), value.unwrap_or(ScalarValue::Null));
            return Ok(None);
        };
        let text = value.map(|value| value.to_string());
        if name.contains('.') {
            return self.assign_setting(name, text);
        }
        let (name, rule, _) = declared(name)?;
        let Some(text) = text.filter(|text| rule != TimeZone || !text.eq_ignore_ascii_case("system")) else {
            self.mysql.system.remove(name);
            return if rule == TimeZone {
                self.assign_setting(keys::TIME_ZONE.declared.key, None)
            } else {
                Ok(None)
            };
        };
        let upper = text.to_uppercase();
        let wrong =
            |why: &str| failure!(Invalid, "Variable '{name}' can't be set to the value of '{text}': {why}");
        let as_switch = match upper.as_str() {
            "1" | ON | "TRUE" => Some(ON),
            "0" | OFF | "FALSE" => Some(OFF),
            _ => None,
        };
        let stored = match rule {
            Fixed => {
                let own = self.system_variable(name, false)?;
                let is_same = own.eq_ignore_ascii_case(&text) || as_switch == Some(&own);
                return if is_same { Ok(None) } else { Err(wrong("it is read-only")) };
            }
            CharacterSet if upper.starts_with("UTF8") || upper == "NULL" || upper == "BINARY" => {
                return Ok(None);
            }
            CharacterSet => return Err(wrong("all text is utf8mb4")),
            Collation if upper.ends_with("_BIN") => return Ok(None),
            // Drivers send a collation unasked, so it cannot be an error.
            Collation if upper.starts_with("UTF8") => {
                return Ok(Some(format!("the collation stays {COLLATION}: strings compare by their bytes")));
            }
            Collation => return Err(wrong("all text is utf8mb4")),
            TimeZone => return self.assign_setting(keys::TIME_ZONE.declared.key, Some(text)),
            Switch => as_switch.ok_or_else(|| wrong("expected ON or OFF"))?.to_owned(),
            Count => text.parse::<u64>().map_err(|_| wrong("expected a whole number"))?.to_string(),
            Isolation if ["READ-COMMITTED", "READ-UNCOMMITTED"].contains(&upper.as_str()) => upper,
            Isolation => bail!(
                Unsupported,
                "the isolation level is READ COMMITTED: each statement sees the latest data"
            ),
            Modes => modes(&upper)?,
        };
        self.mysql.system.insert(name, stored);
        Ok(None)
    }

    fn assign_setting(&mut self, key: &str, value: Option<String>) -> Result<Option<String>> {
        let default = || {
            Settings::declared(key).map(|declared| self.settings.without_client().shown(declared).to_owned())
        };
        let value = value.map_or_else(default, Ok).map_err(invalid_setting)?;
        self.set(key, &value)
    }
}

/// Checks a value of `sql_mode`. Only `ANSI_QUOTES` changes anything: Cubegate is always as strict as the other modes
/// can ask for.
fn modes(list: &str) -> Result<String> {
    const KNOWN: &str = "ALLOW_INVALID_DATES ANSI ANSI_QUOTES ERROR_FOR_DIVISION_BY_ZERO IGNORE_SPACE NO_AUTO_CREATE_USER \
        NO_AUTO_VALUE_ON_ZERO NO_DIR_IN_CREATE NO_ENGINE_SUBSTITUTION NO_UNSIGNED_SUBTRACTION NO_ZERO_DATE NO_ZERO_IN_DATE \
        ONLY_FULL_GROUP_BY PIPES_AS_CONCAT REAL_AS_FLOAT STRICT_ALL_TABLES STRICT_TRANS_TABLES TRADITIONAL";
    let mut modes = Vec::new();
    for mode in list.split(',').map(str::trim).filter(|mode| !mode.is_empty()) {
        if !KNOWN.split(' ').any(|known| known == mode) {
            bail!(Unsupported, "the sql_mode {mode} is not supported");
        }
        for mode in [mode].into_iter().chain((mode == "ANSI").then_some("ANSI_QUOTES")) {
            if !modes.contains(&mode) {
                modes.push(mode);
            }
        }
    }
    Ok(modes.join(","))
}

pub const CHARACTER_SET: &str = "utf8mb4";

/// The only collation of text, by which strings compare by their bytes.
pub const COLLATION: &str = "utf8mb4_bin";
