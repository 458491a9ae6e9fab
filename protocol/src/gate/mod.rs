//! Applies what a connection must pass on any front: the limits on connections, TLS, and the login.

mod peer;
mod tally;
mod throttle;
mod token;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use cubegate_conf::{Home, keys};
use dashmap::DashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

pub use self::tally::{Tally, Ticket};
use self::throttle::Throttle;
use crate::audit::Audit;
use crate::backend::PROXY_USER;
use crate::socket::Socket;
use crate::{
    Backend, Credential, Directory, Error, ErrorKind, OpenSession, Result, Secret, SessionHandle, User, tls,
};

/// The first byte of a TLS handshake.
const TLS_MARK: u8 = 0x16;
/// This many connections beyond an address's limit get this long to be told so. Further ones are just closed.
const TOLD: (usize, Duration) = (100, Duration::from_secs(5));

pub struct Gate {
    directory: Arc<Directory>,
    secret: Secret,
    /// The engine's id, if this gate lets only the holders of the secret in. They have no limits, and their logins are
    /// not recorded.
    engine_id: Option<String>,
    tls: Option<TlsAcceptor>,
    audit: Audit,
    throttle: Throttle,
    addresses: Tally<IpAddr>,
    users: Tally<User>,
    /// A keyed digest of each user's last right password. HTTP has a login for each call, and checking one is slow.
    remembered: DashMap<User, ([u8; 32], Instant)>,
    connections: Family<[(&'static str, &'static str); 1], Gauge>,
    events: Family<[(&'static str, &'static str); 3], Counter>,
}

/// The state of one connection at the gate.
pub(crate) struct Visit {
    gate: Arc<Gate>,
    front: &'static str,
    pub peer: SocketAddr,
    /// The time by which the client must have logged in.
    pub deadline: Instant,
    pub is_secure: bool,
    is_surplus: bool,
    /// Whether the client is another OS user, at a port that believes any name.
    is_intruder: bool,
    _place: Ticket<IpAddr>,
    seat: Mutex<Option<Ticket<User>>>,
}

fn denied(reason: &str) -> Error {
    ErrorKind::Denied.error(reason)
}

impl Gate {
    pub fn for_clients(directory: Arc<Directory>, secret: Secret, home: &Home, audit: Audit) -> Result<Self> {
        let tls =
            match [&keys::CERTIFICATE, &keys::PRIVATE_KEY].map(|key| home.file(&directory.settings, key)) {
                [Some(certificate), Some(key)] => Some(tls::acceptor(&certificate, &key)?),
                [None, None] => None,
                _ => {
                    return Err(ErrorKind::Invalid
                        .error("TLS needs both frontend.ssl.certificate and frontend.ssl.key"));
                }
            };
        Ok(Self { tls, audit, ..Self::plain(directory, secret) })
    }

    pub fn for_gateways(directory: Arc<Directory>, secret: Secret, engine_id: &str) -> Self {
        Self { engine_id: Some(engine_id.to_owned()), ..Self::plain(directory, secret) }
    }

    fn plain(directory: Arc<Directory>, secret: Secret) -> Self {
        let (engine_id, tls, audit, throttle, addresses, users, remembered, connections, events) =
            Default::default();
        Self {
            directory,
            secret,
            engine_id,
            tls,
            audit,
            throttle,
            addresses,
            users,
            remembered,
            connections,
            events,
        }
    }

    pub fn register_metrics(&self, metrics: &mut Registry) {
        metrics.register("connections", "Open connections to this gateway", self.connections.clone());
        metrics.register("gate_events", "Logins, opened sessions and issued tokens", self.events.clone());
    }

    pub(crate) fn visit(
        self: &Arc<Self>,
        front: &'static str,
        peer: SocketAddr,
        own: SocketAddr,
    ) -> Option<Visit> {
        let (peer, settings) =
            (SocketAddr::new(peer.ip().to_canonical(), peer.port()), &self.directory.settings);
        let limit = settings.get(&keys::MOST_CONNECTIONS_PER_ADDRESS).get().into();
        let most = if self.engine_id.is_some() { usize::MAX } else { limit };
        let place = self.addresses.take(&peer.ip(), most.saturating_add(TOLD.0))?;
        let is_surplus = place.earlier >= most;
        let deadline =
            Instant::now() + if is_surplus { TOLD.1 } else { settings.get(&keys::LOGIN_TIMEOUT).0 };
        self.connections.get_or_create(&[("front", front)]).inc();
        let (gate, seat) = (self.clone(), Mutex::default());
        let is_intruder = self.is_for_own_user()
            && !peer::is_own_user(peer, own)
                .inspect_err(|cause| tracing::error!("cannot ask the kernel whose a socket is: {cause}"))
                .unwrap_or(false);
        Some(Visit {
            gate,
            front,
            peer,
            deadline,
            is_secure: false,
            is_surplus,
            is_intruder,
            _place: place,
            seat,
        })
    }

    fn is_for_own_user(&self) -> bool {
        let settings = &self.directory.settings;
        self.engine_id.is_none() && !settings.checks_passwords() && !settings.get(&keys::OPEN_TO_NETWORK)
    }

    /// The user as the authenticator spells the name, if the credential is right.
    async fn check(&self, user: &User, credential: Credential<'_>) -> Result<Option<User>> {
        let Directory { authenticator, settings, .. } = &*self.directory;
        let account = authenticator.account(user).await?.filter(|account| account.user != User::operator());
        let proof = match (&account, credential) {
            (Some(it), Credential::Password(password)) if settings.checks_passwords() => {
                Some((it.user.clone(), self.secret.sign(&format!("login {} {password}", it.stamp), &it.user)))
            }
            _ => None,
        };
        let is_remembered = proof.as_ref().is_some_and(|(user, proof)| {
            let known = self
                .remembered
                .get(user)
                .filter(|known| known.1.elapsed() < settings.get(&keys::LOGIN_MEMORY));
            known.is_some_and(|known| known.0.ct_eq(proof).into())
        });
        if !is_remembered {
            if !authenticator.accepts(user, credential).await? {
                return Ok(None);
            }
            proof.map(|(user, proof)| self.remembered.insert(user, (proof, Instant::now())));
        }
        Ok(account.map(|account| account.user))
    }
}

/// Keeps a client that never finishes its login from holding a connection.
pub(crate) async fn before<T, E: From<Error>>(
    deadline: Instant,
    login: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, E> {
    let outcome = tokio::time::timeout_at(deadline, login).await;
    outcome.unwrap_or_else(|_| {
        Err(ErrorKind::TimedOut.error("the login took longer than frontend.login.timeout").into())
    })
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.gate.connections.get_or_create(&[("front", self.front)]).dec();
    }
}

impl Visit {
    /// Sets a new deadline, for a further login on the same connection.
    pub fn restart_clock(&mut self) {
        self.deadline = Instant::now() + self.gate.directory.settings.get(&keys::LOGIN_TIMEOUT).0;
    }

    pub fn is_at_engine(&self) -> bool {
        self.gate.engine_id.is_some()
    }

    pub fn offers_tls(&self) -> bool {
        self.gate.tls.is_some() || self.is_at_engine()
    }

    pub async fn secure(&mut self, socket: &mut Socket) -> Result<()> {
        let of_engine = self.gate.engine_id.as_ref().map(|id| tls::engine_acceptor(&self.gate.secret, id));
        let acceptor = of_engine.transpose()?.or(self.gate.tls.clone());
        socket.accept_tls(&acceptor.ok_or_else(|| denied("this port does not offer TLS"))?).await?;
        self.is_secure = true;
        Ok(())
    }

    /// Turns to TLS if the client opens with a handshake. This serves the protocols in which the client speaks first.
    pub async fn secure_if_asked(&mut self, socket: &mut Socket) -> Result<()> {
        before(self.deadline, socket.fill(1)).await?;
        if socket.received[0] == TLS_MARK && self.offers_tls() {
            before(self.deadline, self.secure(socket)).await?;
        }
        Ok(())
    }

    /// Whether a MySQL client must send its password itself.
    pub fn needs_password(&self) -> Result<bool> {
        match (self.gate.directory.authenticator.checks_scrambles(), self.is_secure) {
            (false, false) => Err(denied("with authentication = LDAP, the MySQL port needs TLS")),
            (checks_scrambles, _) => Ok(!checks_scrambles),
        }
    }

    pub fn lacks_tls(&self) -> bool {
        let needs_tls = match self.is_at_engine() {
            true => !self.peer.ip().is_loopback(),
            false => self.offers_tls() && self.gate.directory.settings.get(&keys::TLS_REQUIRED),
        };
        needs_tls && !self.is_secure
    }

    fn require_welcome(&self) -> Result<()> {
        let settings = &self.gate.directory.settings;
        if self.is_surplus {
            let limit = &keys::MOST_CONNECTIONS_PER_ADDRESS;
            let (address, key, most) = (self.peer.ip(), limit.declared.key, settings.get(limit));
            return Err(
                ErrorKind::Exhausted.error(format!("too many connections from {address}: {key} is {most}"))
            );
        }
        if self.is_intruder {
            return Err(denied(
                "without passwords, only the OS user who runs this server may connect; its operator can set \
                 authentication, or frontend.bind.unauthenticated",
            ));
        }
        if self.lacks_tls() { Err(denied("this server takes only connections with TLS")) } else { Ok(()) }
    }

    pub async fn log_in(&self, name: &str, credential: Credential<'_>) -> Result<User> {
        let gate = &self.gate;
        if let Some(engine_id) = &gate.engine_id {
            let user = self.require_welcome().and_then(|()| User::new(name))?;
            return match credential {
                Credential::Password(password) if gate.secret.opens_engine(engine_id, &user, password) => {
                    Ok(user)
                }
                _ => Err(denied("this engine serves only callers that hold the deployment's secret")),
            };
        }
        let check = async {
            let user = User::new(name)?;
            let found = match gate.directory.settings.checks_passwords() {
                true => gate.throttle.pace(self.peer.ip(), &user, gate.check(&user, credential)).await?,
                false => gate.check(&user, credential).await?,
            };
            found.ok_or_else(|| denied("wrong user name or password"))
        };
        self.admit(name, "password", check).await
    }

    /// Many HTTP clients try this first, so it is not counted as a failure.
    pub async fn log_in_without_credentials(&self) -> Result<User> {
        match self.gate.directory.settings.checks_passwords() {
            true => self.require_welcome().and(Err(denied("this server needs a password or a token"))),
            false => self.log_in("", Credential::Password("")).await,
        }
    }

    pub async fn log_in_by_token(&self, token: &str) -> Result<User> {
        let (claims, invalid) = (token::claims(token), || denied("the token is not valid"));
        let check = async {
            let (user, expires) = claims.clone().ok_or_else(invalid)?;
            let account = self.gate.directory.authenticator.account(&user).await?;
            account
                .filter(|it| token::is_genuine(token, &self.gate.secret, it, expires))
                .ok_or_else(invalid)?;
            if expires < Utc::now() { Err(denied("the token has expired")) } else { Ok(user) }
        };
        self.admit(claims.as_ref().map_or("", |(user, _)| user.name()), "token", check).await
    }

    pub async fn issue_token(&self, user: &User) -> Result<(String, DateTime<Utc>)> {
        let Directory { authenticator, settings, .. } = &*self.gate.directory;
        let account =
            authenticator.account(user).await?.ok_or_else(|| denied("this user has been removed"))?;
        let lifetime = TimeDelta::from_std(settings.get(&keys::TOKEN_LIFETIME).0).unwrap_or(TimeDelta::MAX);
        let expires = Utc::now().checked_add_signed(lifetime).unwrap_or(DateTime::<Utc>::MAX_UTC);
        self.record("token", user.name(), json!({ "expires": expires }), None);
        Ok((token::issue(&self.gate.secret, &account, expires), expires))
    }

    async fn admit(
        &self,
        name: &str,
        method: &str,
        check: impl Future<Output = Result<User>>,
    ) -> Result<User> {
        let checked = async { self.require_welcome().map(|()| check)?.await }.await;
        let mut seat = self.seat.lock();
        if checked.as_ref().is_ok_and(|user| seat.as_ref().is_some_and(|seat| seat.key == *user)) {
            return checked;
        }
        let seated = checked.and_then(|user| {
            let limit = &keys::MOST_CONNECTIONS_PER_USER;
            let (key, most) =
                (limit.declared.key, self.gate.directory.settings.for_user(user.name()).get(limit));
            let full = || {
                ErrorKind::Exhausted.error(format!("user {user} has too many connections: {key} is {most}"))
            };
            *seat = Some(self.gate.users.take(&user, most.get().into()).ok_or_else(full)?);
            Ok(user)
        });
        let name = seated.as_ref().map_or(name, |user| user.name());
        self.record("login", name, json!({ "method": method, "tls": self.is_secure }), seated.as_ref().err());
        seated
    }

    pub async fn open_session(
        &self,
        backend: &dyn Backend,
        user: &User,
        mut request: OpenSession,
    ) -> Result<SessionHandle> {
        if !self.is_at_engine() || request.front.is_empty() {
            (request.front, request.address) = (self.front.to_owned(), self.peer.ip().to_string());
        }
        let acts_as = request.settings.get(PROXY_USER).or(request.variables.get(PROXY_USER)).cloned();
        let opened = backend.open_session(user, request).await;
        let facts = json!({ "session": opened.as_ref().ok().map(|it| it.0.id), "acts_as": acts_as });
        self.record("session", user.name(), facts, opened.as_ref().err());
        opened
    }

    fn record(&self, event: &'static str, user: &str, mut facts: Value, error: Option<&Error>) {
        let outcome = if error.is_some() { "refused" } else { "granted" };
        self.gate
            .events
            .get_or_create(&[("event", event), ("front", self.front), ("outcome", outcome)])
            .inc();
        (facts["user"], facts["front"], facts["address"]) =
            (user.into(), self.front.into(), json!(self.peer));
        facts["error"] = error.map(|error| error.message.as_str()).into();
        self.gate.audit.record(event, facts);
    }
}
