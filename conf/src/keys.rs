//! Declares every setting, with its type, key, default, scope and meaning.
//!
//! After changing one, refresh the sample file and the reference: `UPDATE_EXPECTED=1 cargo test`.

use std::num::NonZeroU16;
use std::time::Duration;

use bytesize::ByteSize;

use crate::{
    Authentication, ComputeMode, Declared, Dialect, DoubleQuotes, EngineMode, Hidden, LogFormat, LogLevel,
    Optimizer, OverwriteMode, Period, Protocol, Routing, Scope, Setting, ShareLevel, StringFunctions,
    Template, TimeZone, ZooKeeperAuth,
};

macro_rules! settings {
    ($($name:ident: $type:ty = $key:literal, $default:literal, $scope:ident, $meaning:literal;)+) => {
        $(#[doc = $meaning]
        pub static $name: Setting<$type> = Setting::new($key, $default, Scope::$scope, $meaning);)+

        pub static ALL: &[&Declared] = &[$(&$name.declared),+];
    };
}

settings! {
    PROTOCOLS: Vec<Protocol> = "frontend.protocols", "THRIFT_BINARY,THRIFT_HTTP,MYSQL,REST", Server,
        "What a gateway serves. THRIFT_BINARY is always served. REST includes tokens, the console and metrics.";
    BIND_HOST: String = "frontend.bind.host", "127.0.0.1", Server,
        "The address to listen on.";
    OPEN_TO_NETWORK: bool = "frontend.bind.unauthenticated", "false", Server,
        "Whether a server that checks no passwords may serve other OS users, and listen beyond loopback.";
    ADVERTISED_HOST: String = "frontend.advertised.host", "", Server,
        "The name under which others reach this machine. If empty, the bind address, or the host name for 0.0.0.0.";
    THRIFT_PORT: u16 = "frontend.thrift.binary.bind.port", "10009", Server,
        "The HiveServer2 port. 0 takes any free one, and makes that the default of the other ports too.";
    HTTP_PORT: u16 = "frontend.rest.bind.port", "10099", Server,
        "The port of everything that is served over HTTP.";
    MYSQL_PORT: u16 = "frontend.mysql.bind.port", "3309", Server,
        "The MySQL port.";
    HTTP_PATH: String = "frontend.thrift.http.path", "cliservice", Server,
        "The path of Thrift over HTTP.";
    THRIFT_MAX_MESSAGE: ByteSize = "frontend.thrift.max.message.size", "100MiB", Server,
        "The largest Thrift request that a client may send.";
    REST_MAX_REQUEST: ByteSize = "frontend.rest.max.request.size", "20MiB", Server,
        "The largest body of a REST request.";
    REST_HOSTS: Vec<String> = "frontend.rest.allowed.hosts", "", Server,
        "The names under which REST may be called, besides IP addresses, localhost, and the bind, advertised and host name.";
    LOG_FORMAT: LogFormat = "log.format", "text", Server,
        "text, or json for one object on each line.";
    LOG_LEVEL: LogLevel = "log.level", "info", Server,
        "error, warn, info or debug. From info on, gateway and engine each log a line for every statement.";
    SECRET_FILE: String = "secret.file", "", Server,
        "A file of 16 or more characters that all gateways of a deployment share. If empty, one is made in the home folder.";
    WAREHOUSE: String = "warehouse", "warehouse", Server,
        "The folder, or s3://bucket/folder, of the catalog, managed tables and cubes. A relative path starts at the home folder.";
    GATEWAY_DRAIN_TIMEOUT: Duration = "server.drain.timeout", "PT1M", Server,
        "How long a stopping gateway waits for its sessions to close.";
    MOST_ENGINES: u16 = "server.limit.engines", "256", Server,
        "The most engines in the deployment. One place is kept for the job engine.";
    HOST_MEMORY: ByteSize = "server.limit.memory", "0", Server,
        "Memory for all engines of a host. Beyond it, launches wait. 0 means all that the host or its container has.";
    MOST_ENGINES_PER_USER: u16 = "server.limit.engines.per.user", "64", User,
        "The most engines that one user's logins may have launched.";
    MOST_LAUNCHES: u16 = "server.limit.engine.startup", "16", Server,
        "The most engines that one gateway starts at a time. Further logins wait. 0 means no limit.";

    S3_ENDPOINT: String = "s3.endpoint", "", Server,
        "The address of an S3 server, such as https://host:9000. If empty, it is AWS.";
    S3_REGION: String = "s3.region", "us-east-1", Server,
        "The region for which requests are signed.";
    S3_ACCESS_KEY: Hidden = "s3.access.key", "", Server,
        "The id of the key with which all buckets are read and written.";
    S3_SECRET_KEY: Hidden = "s3.secret.key", "", Server,
        "That key's secret.";
    S3_INSTANCE_ROLE: bool = "s3.instance.role", "false", Server,
        "Whether, without keys, the machine's metadata service is asked for some.";
    S3_TIMEOUT: Period = "s3.timeout", "PT30S", Server,
        "How long a request to S3 may take, and for how long it is tried again.";
    S3_CACHE_SIZE: ByteSize = "s3.cache.size", "10GB", Server,
        "The room in the home folder for copies of segments that are on S3. 0 keeps none.";
    LISTING_LIFETIME: Duration = "s3.listing.lifetime", "0", User,
        "How long queries make do with what S3 last said of the catalog and of a table's files. With 0, each asks.";
    TIER_LOCATION: String = "storage.tier.NAME.location", "", Server,
        "The folder, or s3://bucket/folder, for the cubes that have the option tier = 'NAME'.";
    TIER_USERS: Vec<String> = "storage.tier.NAME.users", "*", Server,
        "The users and @groups, or *, whose cubes may be in that tier.";

    SCHEDULER: String = "cluster.scheduler", "", Server,
        "The host:port of the cluster's scheduler, for engines and executors.";
    SCHEDULER_PORT: u16 = "cluster.scheduler.bind.port", "50050", Server,
        "The port on which the scheduler listens. 0 takes any free one.";
    EXECUTOR_PORT: u16 = "cluster.executor.bind.port", "50051", Server,
        "The port from which an executor's results are fetched. 0 takes any free one.";
    CLUSTER_PARTITIONS: NonZeroU16 = "cluster.partitions", "16", User,
        "Into how many tasks each step of a plan is cut. All executors' threads, or twice as many, is a good number.";
    CLUSTER_MINIMUM: ByteSize = "cluster.minimum.size", "256MB", User,
        "A plan whose files are smaller than this stays in the engine.";
    CLUSTER_TIMEOUT: Period = "cluster.timeout", "PT30S", Server,
        "How long the scheduler waits for a silent executor, at least 6 seconds, and an engine for the scheduler.";

    AUTHENTICATION: Authentication = "authentication", "NONE", Server,
        "FILE and LDAP check passwords. NONE and NOSASL believe the name that a client gives.";
    USERS_FILE: String = "authentication.file", "users.json", Server,
        "The file that 'cubegate user' keeps. A relative path starts at the home folder, as do all below.";
    LDAP_URL: String = "authentication.ldap.url", "", Server,
        "ldaps://host:port, or ldap://host:port.";
    LDAP_STARTTLS: bool = "authentication.ldap.starttls", "true", Server,
        "Whether an ldap:// connection must turn to TLS before it sends a password.";
    LDAP_BIND_DN: String = "authentication.ldap.binddn", "", Server,
        "The entry as which users and groups are searched. If empty, the search is anonymous.";
    LDAP_BIND_PASSWORD: Hidden = "authentication.ldap.bindpw", "", Server,
        "That entry's password.";
    LDAP_BASE: String = "authentication.ldap.baseDN", "", Server,
        "The entry below which users are.";
    LDAP_NAME_KEY: String = "authentication.ldap.guidKey", "uid", Server,
        "The attribute that holds a user's name.";
    LDAP_GROUP_BASE: String = "authentication.ldap.groupBaseDN", "", Server,
        "The entry below which groups are. If empty, the users' one.";
    LDAP_GROUPS: Vec<String> = "authentication.ldap.groupFilter", "", Server,
        "If not empty, only members of these groups may log in.";
    LOGIN_MEMORY: Duration = "authentication.cache.time", "PT1M", Server,
        "How long what LDAP said of a user, a password or groups is believed.";
    TOKEN_LIFETIME: Period = "authentication.token.lifetime", "PT1H", Server,
        "How long a bearer token is valid.";
    ADMINISTRATORS: Vec<String> = "server.administrators", "", Server,
        "The users, and @groups, who may do anything. If it is empty and no passwords are checked, that is everybody.";
    PROXY_FOR: Vec<String> = "proxy.users", "", User,
        "The users and @groups, or *, as whom a login may act with hive.server2.proxy.user. An administrator must be named.";
    CREATORS: Vec<String> = "database.creators", "*", Server,
        "The users and @groups, or *, who may create databases, and objects in the database default.";
    ALLOWED_LOCATIONS: Vec<String> = "source.allowed.locations", "", User,
        "The folders, also on s3:// or hdfs://, within which others than administrators may name files.";
    CERTIFICATE: String = "frontend.ssl.certificate", "", Server,
        "A PEM file with the server's certificate and its chain. It turns on TLS on all ports.";
    PRIVATE_KEY: String = "frontend.ssl.key", "", Server,
        "A PEM file with that certificate's private key.";
    TLS_REQUIRED: bool = "frontend.ssl.required", "true", Server,
        "Whether a server with a certificate refuses clients that do not use TLS.";
    TRUSTED: String = "ssl.trusted.certificates", "", Server,
        "A PEM file with the authorities that vouch for LDAP and ZooKeeper. For LDAP the default is the system's.";
    AUDIT: bool = "audit.enabled", "true", Server,
        "Whether logins and statements are written to logs/audit-DATE.jsonl.";
    AUDIT_RETENTION: Period = "audit.retention", "P90D", Server,
        "How long a day's audit log is kept.";
    LOGIN_TIMEOUT: Period = "frontend.login.timeout", "PT30S", Server,
        "How long a new connection may take to log in.";
    MOST_CONNECTIONS_PER_ADDRESS: NonZeroU16 = "server.limit.connections.per.ipaddress", "10000", Server,
        "The most connections that a gateway takes from one address.";
    MOST_CONNECTIONS_PER_USER: NonZeroU16 = "server.limit.connections.per.user", "4000", User,
        "The most connections that a user has to a gateway, and the most sessions in an engine.";
    MOST_RUNNING: NonZeroU16 = "server.limit.statements.running", "16", User,
        "The most statements of one user that compute in an engine at a time. Further ones wait.";
    MOST_QUEUED: u16 = "server.limit.statements.queued", "1000", User,
        "The most that wait. Further ones are refused.";
    MOST_OPEN: NonZeroU16 = "server.limit.statements.open", "20000", User,
        "The most statements that one user has in an engine and has not closed.";

    HA_ADDRESSES: String = "ha.addresses", "", Server,
        "ZooKeeper servers, as host:port,host:port. If empty, the registry is in the home folder.";
    HA_NAMESPACE: String = "ha.namespace", "cubegate", Server,
        "The ZooKeeper node under which gateways register.";
    HA_SESSION_TIMEOUT: Duration = "ha.zookeeper.session.timeout", "PT20S", Server,
        "How long the nodes and locks of a process that was killed stay in ZooKeeper.";
    HA_CONNECTION_TIMEOUT: Duration = "ha.zookeeper.connection.timeout", "PT15S", Server,
        "How long a call waits for ZooKeeper to be reachable.";
    HA_AUTH_TYPE: ZooKeeperAuth = "ha.zookeeper.auth.type", "SECRET", Server,
        "Anyone can read the nodes. To change them takes the deployment's secret with SECRET, the digest with DIGEST, and nothing with NONE.";
    HA_AUTH_DIGEST: Hidden = "ha.zookeeper.auth.digest", "", Server,
        "The user:password for DIGEST.";
    HA_TLS: bool = "ha.zookeeper.ssl.enabled", "false", Server,
        "Whether ZooKeeper is reached by TLS.";
    HA_CERTIFICATE: String = "ha.zookeeper.ssl.certificate", "", Server,
        "A PEM file with a certificate to show to ZooKeeper, if it asks for one.";
    HA_PRIVATE_KEY: String = "ha.zookeeper.ssl.key", "", Server,
        "A PEM file with that certificate's private key.";

    SHARE_LEVEL: ShareLevel = "engine.share.level", "USER", Login,
        "Who shares an engine: CONNECTION, USER, GROUP or SERVER.";
    SUBDOMAIN: String = "engine.share.level.subdomain", "", Login,
        "A name for a separate engine of the same owner. If empty, the pool decides, or it is 'default'.";
    POOL_SIZE: i32 = "engine.pool.size", "-1", Login,
        "If positive, an owner's sessions are spread over up to this many engines.";
    POOL_NAME: String = "engine.pool.name", "engine-pool", Login,
        "A pool's engines have the subdomains NAME-0, NAME-1 and so on.";
    LARGEST_POOL: u16 = "engine.pool.size.threshold", "9", User,
        "A larger pool size counts as this.";
    GROUP_MEMBERS: Vec<String> = "group.NAME.members", "", Server,
        "The users of the group NAME. For an engine, a user's group is the first by name that lists them, else their first in FILE or LDAP, else their primary group in the OS, else their own name.";
    ENGINE_MEMORY: ByteSize = "engine.memory", "4GB", User,
        "Memory for one engine's or executor's queries and builds, at least 32MB. Sorts, groupings and joins spill to disk beyond it.";
    COLUMN_CACHE: bool = "engine.column.cache.enabled", "true", User,
        "Whether an engine keeps the columns that it has decoded from tables' Parquet files, in up to half of engine.memory.";
    SCRATCH_SIZE: ByteSize = "engine.scratch.size", "50GB", User,
        "The most that one engine spills to disk, and no more than half of what was free when it started.";
    ENGINE_THREADS: u16 = "engine.threads", "0", User,
        "Threads for one engine's or executor's queries and builds. 0 means one for each core.";
    LAUNCH_COMMAND: Template = "engine.launch.command", "", User,
        "What starts an engine, such as 'systemd-run --scope {command}'. If empty, the gateway's executable itself.";
    ENGINE_TYPE: String = "engine.type", "cubegate", Login,
        "cubegate, or the NAME of another kind of engine.";
    TYPE_ADDRESS: String = "engine.type.NAME.address", "", Server,
        "The host:port of a HiveServer2 server that runs that type's statements.";
    TYPE_COMMAND: Template = "engine.type.NAME.command", "", Server,
        "In place of an address, what starts such a server on {port} for each engine.";
    TYPE_PASSWORD: Hidden = "engine.type.NAME.password", "", Server,
        "The password with which sessions log in there.";
    TYPE_USERS: Vec<String> = "engine.type.NAME.users", "", Server,
        "The users and @groups, or *, who may use that type besides administrators.";
    ENGINE_SQL: String = "engine.initialize.sql", "", User,
        "Statements that each engine runs when it starts, as its owner.";
    SESSION_SQL: String = "engine.session.initialize.sql", "", Login,
        "Statements that each session runs when it opens.";
    LAUNCH_ASYNC: bool = "session.engine.launch.async", "true", Login,
        "Whether a login returns while its engine still runs its initial SQL. The first statement then waits.";
    ENGINE_LAUNCH_TIMEOUT: Duration = "session.engine.initialize.timeout", "PT3M", User,
        "How long an engine may take to start, with its initial SQL. 0 means no limit.";
    ENGINE_FIRST_WAIT: Duration = "session.engine.max.initial.wait", "PT1M", User,
        "An engine that has had no session for this long since it started ends. 0 means never.";
    ENGINE_IDLE_TIMEOUT: Duration = "session.engine.idle.timeout", "PT30M", User,
        "An engine ends this long after its last session. 0 means never.";
    ENGINE_LIFETIME: Duration = "session.engine.max.lifetime", "0", User,
        "An engine drains at this age. 0 means never.";
    ENGINE_DRAIN_TIMEOUT: Duration = "session.engine.drain.timeout", "PT30M", User,
        "How long a draining engine waits for its sessions to close.";
    PROBE_INTERVAL: Period = "session.engine.alive.probe.interval", "PT10S", Server,
        "How often a gateway checks that its engines answer.";
    ALIVE_TIMEOUT: Period = "session.engine.alive.timeout", "PT30S", Server,
        "An engine that does not answer for this long is given up, and killed.";
    ENGINE_LOG_TIMEOUT: Duration = "session.engine.log.timeout", "PT24H", Server,
        "How long the log of an engine that has ended is kept after its last line.";

    ENGINE_MODE: EngineMode = "engine.mode", "all", User,
        "all runs the jobs that its own sessions submit. query leaves them to the job engine. job is the job engine's mode. receiver is like query, and also stores streams' events.";
    JOB_ENGINE: bool = "job.engine.enabled", "true", Server,
        "Whether a gateway keeps the job engine alive. Without it there are no schedules, no clean-up and no takeovers.";
    MOST_JOBS: NonZeroU16 = "job.max.parallel", "2", Server,
        "The most jobs that run at a time in the deployment.";
    STEP_ROWS: u64 = "job.step.rows", "20000000", Server,
        "The fact rows after which a build commits its segments. A crash loses only the step that was running.";
    JOB_LEASE: Period = "job.lease.timeout", "PT30S", Server,
        "A job whose engine gives no sign of life for this long is taken over.";
    WEBHOOK: Hidden = "job.webhook.url", "", Server,
        "An HTTP or HTTPS address to which each finished or failed job is posted.";
    CLEANUP_INTERVAL: Period = "cleanup.interval", "PT10M", Server,
        "How often the job engine removes the files that nothing needs.";
    CLEANUP_GRACE: Period = "cleanup.grace", "PT10M", Server,
        "How long a file stays after the last commit that needs it, and how long a frozen engine keeps its files.";
    SOURCE_REFRESH: Period = "source.refresh.interval", "PT5M", Server,
        "How often the job engine reads again which tables and columns the databases from connections have.";
    RECEIVER_NAME: String = "stream.receiver.name", "", Server,
        "The name by which ALTER STREAM assigns partitions to this receiver. If empty, it is the engine's id.";
    WORKLOAD_RETENTION: Period = "query.history.retention", "P30D", Server,
        "How long it is remembered what queries have asked for, by which cuboids are chosen and cubes recommended.";

    RESTRICTED: Vec<String> = "session.conf.restrict.list", "", User,
        "Keys that a client may not set: trying is an error. A key that ends in .* stands for all that start so.";
    IGNORED: Vec<String> = "session.conf.ignore.list", "", User,
        "Keys whose values from a client are ignored, in the same form.";
    SESSION_IDLE_TIMEOUT: Duration = "session.idle.timeout", "PT6H", Limit,
        "A session that is not called for this long, and runs nothing, is closed. 0 means never.";
    OPERATION_IDLE_TIMEOUT: Duration = "operation.idle.timeout", "PT3H", Limit,
        "A statement that is neither polled nor fetched for this long is closed. 0 means never.";
    STATUS_POLL: Duration = "operation.status.polling.timeout", "PT1S", Server,
        "How long a status call waits for a statement to end. JDBC cannot cancel during that wait.";
    QUERY_TIMEOUT: Duration = "operation.query.timeout", "PT24H", Limit,
        "The longest that a statement may compute. 0 means no limit.";
    CUBE_ROUTING: Routing = "cube.routing", "auto", Session,
        "auto uses a cube where one fits. off reads the source. require fails unless cubes supply every fact row.";
    COMPUTE: ComputeMode = "compute", "local", Session,
        "local or cluster: where large queries on the source run, and the builds that the session starts.";
    RESULT_CACHE: bool = "query.cache.enabled", "true", Session,
        "Whether a query is answered from its user's earlier result, if nothing has changed that it depends on.";
    STREAM_TAIL: bool = "stream.tail.enabled", "true", Session,
        "Whether a query on a stream also reads the events that are only in Kafka so far.";
    OPTIMIZER: Optimizer = "sql.optimizer", "on", Session,
        "off runs a query as it is written, on one thread and comparing all pairs in joins. It is for checking answers.";
    DOUBLE_QUOTES: DoubleQuotes = "sql.double.quotes", "identifier", Session,
        "Whether \"x\" is an identifier or a string, in the dialect hive.";
    DIALECT: Dialect = "sql.dialect", "hive", Session,
        "hive or mysql: whose meaning applies where the two differ. Sessions on the MySQL port start with mysql.";
    STRING_FUNCTIONS: StringFunctions = "sql.string.functions", "spark", Session,
        "spark or postgres: whose rules concat, substring, left and right follow for NULL, position 0 and negative lengths.";
    OVERWRITE_MODE: OverwriteMode = "spark.sql.sources.partitionOverwriteMode", "unset", Session,
        "What INSERT OVERWRITE without PARTITION replaces in a partitioned table: static all, dynamic the partitions that get rows. unset refuses it.";
    TIME_ZONE: TimeZone = "sql.time.zone", "UTC", Session,
        "The session's time zone, such as Europe/Berlin or +02:00.";
}
