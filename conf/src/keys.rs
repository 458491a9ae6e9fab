//! The declarations. After changing one, refresh the sample file: `UPDATE_EXPECTED=1 cargo test`.

use std::time::Duration;

use bytesize::ByteSize;

use crate::{Authentication, Declared, DoubleQuotes, Routing, Scope, Setting};

macro_rules! settings {
    ($($name:ident: $type:ty = $key:literal, $default:literal, $scope:ident, $meaning:literal;)+) => {
        $(#[doc = $meaning]
        pub static $name: Setting<$type> = Setting::new($key, $default, Scope::$scope, $meaning);)+

        pub static ALL: &[&Declared] = &[$(&$name.declared),+];
    };
}

settings! {
    BIND_HOST: String = "frontend.bind.host", "127.0.0.1", Server,
        "The address that clients connect to. Passwords are not checked, so widen it only on a trusted network.";
    THRIFT_PORT: u16 = "frontend.thrift.binary.bind.port", "10009", Server,
        "The HiveServer2 port. 0 takes any free one.";
    THRIFT_MAX_MESSAGE: ByteSize = "frontend.thrift.max.message.size", "100MiB", Server,
        "The largest request that a client may send.";
    AUTHENTICATION: Authentication = "authentication", "NONE", Server,
        "NONE and NOSASL believe the name that a client gives. Either serves clients with SASL PLAIN and without SASL.";
    WAREHOUSE: String = "warehouse", "warehouse", Server,
        "The folder of the catalog, managed tables and cubes. A relative path starts at the home folder.";
    ENGINE_MEMORY: ByteSize = "engine.memory", "4GB", Server,
        "Memory for one engine's queries and builds, at least 32MB. Sorts, groupings and joins spill to disk beyond it.";
    ENGINE_THREADS: u16 = "engine.threads", "0", Server,
        "Threads for one engine's queries and builds. 0 means one for each core.";
    ENGINE_LAUNCH_TIMEOUT: Duration = "session.engine.initialize.timeout", "PT3M", Server,
        "How long a login waits for its engine to start.";
    STATUS_POLL: Duration = "operation.status.polling.timeout", "PT1S", Server,
        "How long a status call waits for a statement to end. JDBC cannot cancel during that wait.";
    QUERY_TIMEOUT: Duration = "operation.query.timeout", "0", Server,
        "The longest that a statement may compute. A client can ask for less. 0 means no limit.";
    CUBE_ROUTING: Routing = "cube.routing", "auto", Session,
        "auto uses a cube where one fits. off reads the source. require fails unless cubes supply every fact row.";
    DOUBLE_QUOTES: DoubleQuotes = "sql.double.quotes", "identifier", Session,
        "Whether \"x\" is an identifier or a string.";
}
