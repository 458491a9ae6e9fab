//! Works out a user's groups and rights in this deployment, from the authenticator and the settings together.

use cubegate_conf::{Settings, keys};

use crate::{Authenticator, ErrorKind, OpenSession, Result, Successions, User};

use crate::backend::PROXY_USER;

#[derive(Clone, Debug, PartialEq)]
pub struct Principal {
    pub user: User,
    /// The user's groups, with those from the settings first.
    pub groups: Vec<String>,
    pub is_administrator: bool,
    /// Whether the authenticator knows the user. One who has been removed still owns objects.
    pub exists: bool,
}

impl Principal {
    /// Returns whether `list` covers this user, by name, by `@group` or by `*`.
    pub fn is_among(&self, list: &[String]) -> bool {
        list.iter().any(|entry| match entry.strip_prefix('@') {
            Some(group) => self.groups.iter().any(|own| own == group),
            None => entry == "*" || entry == self.user.name(),
        })
    }
}

pub struct Directory {
    pub(crate) authenticator: Box<dyn Authenticator>,
    pub(crate) settings: Settings,
    /// Whether rights are checked. If not, everybody is an administrator.
    pub enforces_rights: bool,
}

impl Directory {
    pub fn new(authenticator: Box<dyn Authenticator>, settings: Settings) -> Self {
        let enforces_rights = settings.checks_passwords() || !settings.get(&keys::ADMINISTRATORS).is_empty();
        Self { authenticator, settings, enforces_rights }
    }

    pub async fn principal(&self, user: &User) -> Result<Principal> {
        let mut principal =
            Principal { user: user.clone(), groups: Vec::new(), is_administrator: true, exists: true };
        if *user != User::operator() {
            let account = self.authenticator.account(user).await?.filter(|account| account.user == *user);
            principal.exists = account.is_some();
            principal.groups.extend(self.settings.groups_of(user.name()).into_iter().map(str::to_owned));
            principal.groups.extend(account.into_iter().flat_map(|account| account.groups));
            principal.is_administrator =
                !self.enforces_rights || principal.is_among(&self.settings.get(&keys::ADMINISTRATORS));
        }
        Ok(principal)
    }

    pub fn successions(&self) -> Result<Successions> {
        // As `Unavailable`, the error would be taken for an engine's failure.
        self.authenticator.successions().map_err(|error| ErrorKind::Forbidden.error(error.message))
    }

    /// Returns the user whose rights a new session has: the login, or the proxy user that it may act as.
    pub async fn session_user(&self, login: &User, request: &OpenSession) -> Result<Principal> {
        let named = request.settings.get(PROXY_USER).or(request.variables.get(PROXY_USER));
        let Some(name) = named.filter(|name| *name != login.name()) else {
            return self.principal(login).await;
        };
        let rule = self.settings.for_user(login.name()).get(&keys::PROXY_FOR);
        let other = self.principal(&User::new(name)?).await?;
        let is_guarded = other.is_administrator && self.enforces_rights;
        if !other.exists || !other.is_among(&rule) || is_guarded && !rule.contains(name) {
            return Err(ErrorKind::Denied.error(format!("user {login} may not act as {name}")));
        }
        Ok(other)
    }
}
