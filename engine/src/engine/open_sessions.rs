//! Keeps an engine's open sessions and operations, and decides whether it takes more.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU16;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cubegate_conf::{Setting, keys};
use cubegate_protocol::report::{OperationReport, SessionReport};
use cubegate_protocol::{Error, ErrorKind, Result, Tally, Ticket, User};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::operation::Operation;
use crate::session::Session;

const FIRST_LOGIN_WAIT: Duration = Duration::from_secs(10);

pub struct Sessions(Mutex<Open>);

struct Open {
    sessions: HashMap<Uuid, Arc<Session>>,
    operations: HashMap<Uuid, Arc<Operation>>,
    /// The operations that were closed while they ran. They are listed until they have stopped.
    stopping: Vec<Weak<Operation>>,
    /// The ticket that counts each session and operation against its user's limit, by its id.
    tickets: HashMap<Uuid, Ticket<(User, &'static str)>>,
    tally: Tally<(User, &'static str)>,
    is_draining: bool,
    has_served: bool,
    /// When the last session closed, or else the engine started.
    vacated: Instant,
}

fn closed(what: &str, id: Uuid) -> Error {
    ErrorKind::UnknownHandle.error(format!("{what} {id} has been closed, or was idle for too long"))
}

impl Open {
    fn close_operations(&mut self, should_close: impl Fn(&Operation) -> bool) {
        for id in Vec::from_iter(self.operations.values().filter(|it| should_close(it)).map(|it| it.id)) {
            self.close_operation(id);
        }
    }

    fn close_operation(&mut self, id: Uuid) -> Option<Arc<Operation>> {
        let operation = self.operations.remove(&id)?;
        self.tickets.remove(&id);
        operation.abandon();
        self.stopping.retain(|it| it.strong_count() > 0);
        self.stopping.push(Arc::downgrade(&operation));
        Some(operation)
    }

    fn count(
        &mut self,
        id: Uuid,
        session: &Session,
        what: &'static str,
        limit: &Setting<NonZeroU16>,
    ) -> Result<()> {
        let user = &session.user;
        let key = limit.declared.key;
        let most = session.settings().get(limit);
        let full =
            || ErrorKind::Exhausted.error(format!("user {user} has too many open {what}: {key} is {most}"));
        self.tickets.insert(id, self.tally.take(&(user.clone(), what), most.get().into()).ok_or_else(full)?);
        Ok(())
    }

    fn close(&mut self, id: Uuid) {
        if let Some(session) = self.sessions.remove(&id) {
            session.closed.cancel();
            self.tickets.remove(&id);
            self.close_operations(|operation| operation.session.id == id);
            self.vacated = Instant::now();
        }
    }

    fn running_by_session(&self) -> HashMap<Uuid, usize> {
        let mut running = HashMap::new();
        for operation in self.operations.values().filter(|operation| operation.is_running()) {
            *running.entry(operation.session.id).or_default() += 1;
        }
        running
    }
}

impl Sessions {
    pub(crate) fn new() -> Self {
        let (sessions, operations, stopping, tickets, tally) = Default::default();
        Self(Mutex::new(Open {
            sessions,
            operations,
            stopping,
            tickets,
            tally,
            is_draining: false,
            has_served: false,
            vacated: Instant::now(),
        }))
    }

    /// Adds a session, and returns whether it is the engine's first.
    pub(crate) fn admit(&self, session: Arc<Session>) -> Result<bool> {
        let mut open = self.0.lock();
        if open.is_draining {
            return Err(ErrorKind::Draining.error("this engine is draining, and takes no new sessions"));
        }
        open.count(session.id, &session, "sessions", &keys::MOST_CONNECTIONS_PER_USER)?;
        open.sessions.insert(session.id, session);
        Ok(!std::mem::replace(&mut open.has_served, true))
    }

    /// Finds a session of this login. A handle's signature does not show whose it is, since REST's handles have none
    /// and the gateway signs the ids that it is given.
    pub(crate) fn session(&self, id: Uuid, login: &User) -> Result<Arc<Session>> {
        self.0
            .lock()
            .sessions
            .get(&id)
            .filter(|it| it.login == *login)
            .cloned()
            .ok_or_else(|| closed("session", id))
    }

    pub(crate) fn close(&self, id: Uuid) {
        self.0.lock().close(id);
    }

    pub(crate) fn add_operation(&self, operation: Arc<Operation>) -> Result<()> {
        let mut open = self.0.lock();
        if !open.sessions.contains_key(&operation.session.id) {
            return Err(closed("session", operation.session.id));
        }
        open.count(operation.id, &operation.session, "statements", &keys::MOST_OPEN)?;
        operation.session.started_statements.fetch_add(1, Ordering::Relaxed);
        open.operations.insert(operation.id, operation);
        Ok(())
    }

    pub(crate) fn operation(&self, id: Uuid, login: &User) -> Result<Arc<Operation>> {
        self.0
            .lock()
            .operations
            .get(&id)
            .filter(|it| it.session.login == *login)
            .cloned()
            .ok_or_else(|| closed("operation", id))
    }

    pub(crate) fn close_operation(&self, id: Uuid) {
        // The operation's rows are freed after the lock is released.
        let _closed = self.0.lock().close_operation(id);
    }

    pub(crate) fn close_operations_of(&self, session: Uuid) {
        self.0.lock().close_operations(|operation| operation.session.id == session);
    }

    pub(crate) fn close_idle(&self) {
        let mut open = self.0.lock();
        open.close_operations(|it| {
            it.activity.has_outlasted(it.session.settings().get(&keys::OPERATION_IDLE_TIMEOUT))
        });
        let running = open.running_by_session();
        let is_idle = |it: &&Arc<Session>| {
            !running.contains_key(&it.id)
                && it.activity.has_outlasted(it.settings().get(&keys::SESSION_IDLE_TIMEOUT))
        };
        for id in Vec::from_iter(open.sessions.values().filter(is_idle).map(|session| session.id)) {
            open.close(id);
        }
    }

    pub(crate) fn report(&self, wanted: impl Fn(&Session) -> bool) -> Vec<SessionReport> {
        let open = self.0.lock();
        let running = open.running_by_session();
        let reports = open.sessions.values().filter(|session| wanted(session)).map(|session| SessionReport {
            id: session.id,
            user: session.user.to_string(),
            login: session.login.to_string(),
            front: session.opening.front.clone(),
            address: session.opening.address.clone(),
            settings: session.opening.settings.clone(),
            database: session.status().database,
            opened: session.opening.time,
            started_statements: session.started_statements.load(Ordering::Relaxed),
            idle: session.activity.idle_for(),
            running_statements: running.get(&session.id).copied().unwrap_or(0),
        });
        reports.collect()
    }

    pub(crate) fn report_operations(&self, wanted: impl Fn(&Operation) -> bool) -> Vec<OperationReport> {
        self.0.lock().operations.values().filter(|it| wanted(it)).map(|it| it.report()).collect()
    }

    /// Reports all operations, including those that are closed but have not yet stopped.
    pub(crate) fn report_all_operations(&self) -> Vec<OperationReport> {
        let open = self.0.lock();
        let stopping = open.stopping.iter().filter_map(Weak::upgrade).filter(|it| it.is_running());
        open.operations.values().cloned().chain(stopping).map(|it| it.report()).collect()
    }

    /// Counts the sessions and the running statements.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let open = self.0.lock();
        (open.sessions.len(), open.operations.values().filter(|it| it.is_running()).count())
    }

    /// Returns how long the engine has been without a session. Returns None if it has one, or if the login that
    /// launched the engine may still come.
    pub(crate) fn vacant_for(&self) -> Option<Duration> {
        let open = self.0.lock();
        let since = open.vacated.elapsed();
        (open.sessions.is_empty() && (open.has_served || since > FIRST_LOGIN_WAIT)).then_some(since)
    }

    /// Returns the ids of the gateways that hold sessions' connections.
    pub fn gateways(&self) -> HashSet<String> {
        let open = self.0.lock();
        open.sessions
            .values()
            .map(|it| it.opening.gateway.lock().clone())
            .filter(|id| !id.is_empty())
            .collect()
    }

    /// Closes the sessions of a gateway that has ended. A session that was called within `grace` has moved to another
    /// gateway, and stays.
    pub fn close_orphans(&self, gateway: &str, grace: Duration) {
        let mut open = self.0.lock();
        let orphans = open.sessions.values().filter(|it| *it.opening.gateway.lock() == gateway);
        for session in Vec::from_iter(orphans.cloned()) {
            match session.activity.has_outlasted(grace) {
                true => open.close(session.id),
                false => session.opening.gateway.lock().clear(),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().sessions.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        self.0.lock().is_draining
    }

    /// Refuses new sessions from now on.
    pub fn drain(&self) {
        self.0.lock().is_draining = true;
    }

    /// Drains if there has been no session for `first_wait` since the start, or for `later_wait` since the last.
    pub fn drain_if_vacant(&self, first_wait: Duration, later_wait: Duration) -> bool {
        let mut open = self.0.lock();
        let wait = if open.has_served { later_wait } else { first_wait };
        let is_vacant = open.sessions.is_empty() && open.vacated.elapsed() >= wait;
        open.is_draining |= is_vacant;
        is_vacant
    }
}
