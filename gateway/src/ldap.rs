//! Implements `authentication = LDAP`: a search finds the user's entry and groups, and a bind as that entry checks the
//! password.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cubegate_conf::{Home, Settings, keys};
use cubegate_protocol::tls::Trust;
use cubegate_protocol::{Account, Authenticator, Credential, ErrorKind, Result, User};
use dashmap::DashMap;
use ldap3::{LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, dn_escape, ldap_escape};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANY_GROUP: &str = "(|(member=*)(uniqueMember=*)(objectClass=posixGroup)(objectClass=group))";

pub struct Ldap {
    server: Arc<Server>,
    /// The runtime for LDAP's requests, since an engine's statements run on threads that have no sockets.
    network: Handle,
    /// The accounts found and when, by the entry's own spelling of the name.
    known: DashMap<User, (Account, Instant)>,
}

struct Server {
    settings: Settings,
    trust: Trust,
}

type Answer<T> = std::result::Result<T, LdapError>;

fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    entry
        .attrs
        .iter()
        .filter(move |(name, _)| name.eq_ignore_ascii_case(attribute))
        .flat_map(|(_, values)| values)
}

/// Returns the entry's name. Of several values only the one in the DN counts, since people can often add others to
/// their own entries.
fn name_of<'a>(entry: &'a SearchEntry, attribute: &'a str) -> Option<&'a String> {
    let dn = entry.dn.to_lowercase();
    let is_in_dn =
        |name: &&String| dn.starts_with(&format!("{attribute}={},", dn_escape(*name)).to_lowercase());
    match Vec::from_iter(values(entry, attribute))[..] {
        [only] => Some(only),
        ref several => several.iter().copied().find(is_in_dn),
    }
}

/// Returns the entry with that name, or `None` unless there is exactly one.
async fn entry_named(
    ldap: &mut ldap3::Ldap,
    base: &str,
    key: &str,
    name: &str,
) -> Answer<Option<SearchEntry>> {
    let mut entries = search(ldap, base, &format!("({key}={})", ldap_escape(name)), key).await?;
    Ok(entries.pop().filter(|_| entries.is_empty()))
}

/// Returns the user's groups. A name that several groups have stands for the one directly below `base`, or else for the
/// users who are in all of them.
async fn groups_of(ldap: &mut ldap3::Ldap, base: &str, dn: &str, user: &User) -> Answer<Vec<String>> {
    let (dn, name) = (ldap_escape(dn), ldap_escape(user.name()));
    let own =
        search(ldap, base, &format!("(|(member={dn})(uniqueMember={dn})(memberUid={name}))"), "cn").await?;
    let names = BTreeSet::from_iter(own.iter().filter_map(|group| name_of(group, "cn")));
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let any_name = String::from_iter(names.iter().map(|name| format!("(cn={})", ldap_escape(*name))));
    let namesakes = search(ldap, base, &format!("(&(|{any_name}){ANY_GROUP})"), "cn").await?;
    let is_own = |group: &SearchEntry| own.iter().any(|it| it.dn == group.dn);
    let counts = |name: &&String| {
        let direct = format!("cn={},{base}", dn_escape(*name));
        let mut named = namesakes.iter().filter(|group| name_of(group, "cn") == Some(*name));
        match named.clone().find(|group| group.dn.eq_ignore_ascii_case(&direct)) {
            Some(group) => is_own(group),
            None => named.all(is_own),
        }
    };
    let (counted, ambiguous): (Vec<_>, Vec<_>) = names.into_iter().partition(counts);
    for group in ambiguous {
        tracing::warn!(
            "user {user} does not count as a member of {group}, since another group has that name too"
        );
    }
    Ok(counted.into_iter().cloned().collect())
}

async fn search(
    ldap: &mut ldap3::Ldap,
    base: &str,
    filter: &str,
    attribute: &str,
) -> Answer<Vec<SearchEntry>> {
    let (entries, _) = ldap.search(base, Scope::Subtree, filter, [attribute]).await?.success()?;
    Ok(entries.into_iter().map(SearchEntry::construct).collect())
}

impl Server {
    async fn connect(&self) -> Answer<ldap3::Ldap> {
        let options = LdapConnSettings::new().set_config(self.trust.0.clone());
        let options = options.set_starttls(self.settings.get(&keys::LDAP_STARTTLS));
        let (connection, ldap) =
            LdapConnAsync::with_settings(options, &self.settings.get(&keys::LDAP_URL)).await?;
        tokio::spawn(tokio::time::timeout(TIMEOUT, connection.drive()));
        Ok(ldap)
    }

    /// Looks up the user's account, whose stamp is the entry's DN.
    async fn find(self: Arc<Self>, user: User) -> Answer<Option<Account>> {
        let (mut ldap, settings) = (self.connect().await?, &self.settings);
        let (reader, base, key) = (
            settings.get(&keys::LDAP_BIND_DN),
            settings.get(&keys::LDAP_BASE),
            settings.get(&keys::LDAP_NAME_KEY),
        );
        if !reader.is_empty() {
            ldap.simple_bind(&reader, &settings.get(&keys::LDAP_BIND_PASSWORD).0).await?.success()?;
        }
        let Some(entry) = entry_named(&mut ldap, &base, &key, user.name()).await? else { return Ok(None) };
        // The server matches in any letter case, and an entry can have several names. All are one user here.
        let Some(own) = name_of(&entry, &key).and_then(|name| User::new(name).ok()) else {
            tracing::warn!(
                "{} cannot log in: it has several values of {key}, and none is in its DN",
                entry.dn
            );
            return Ok(None);
        };
        if own != user && entry_named(&mut ldap, &base, &key, own.name()).await?.is_none() {
            return Ok(None);
        }
        let base = Some(settings.get(&keys::LDAP_GROUP_BASE)).filter(|base| !base.is_empty()).unwrap_or(base);
        let (groups, user) = (groups_of(&mut ldap, &base, &entry.dn, &own).await?, own);
        let admitted = settings.get(&keys::LDAP_GROUPS);
        let is_admitted = admitted.is_empty() || admitted.iter().any(|group| groups.contains(group));
        Ok(is_admitted.then(|| Account { user, groups, stamp: entry.dn.clone() }))
    }

    async fn binds(self: Arc<Self>, dn: String, password: String) -> Answer<bool> {
        Ok(self.connect().await?.simple_bind(&dn, &password).await?.success().is_ok())
    }
}

impl Ldap {
    pub fn new(home: &Home, settings: &Settings) -> Result<Self> {
        let url = settings.get(&keys::LDAP_URL);
        if !(url.starts_with("ldap://") || url.starts_with("ldaps://"))
            || settings.get(&keys::LDAP_BASE).is_empty()
        {
            let needs = "LDAP needs authentication.ldap.url, as ldaps://… or ldap://…, and authentication.ldap.baseDN";
            return Err(ErrorKind::Invalid.error(needs));
        }
        let trust = Trust::in_authorities(home.file(settings, &keys::TRUSTED).as_deref())?;
        let server = Arc::new(Server { settings: settings.clone(), trust });
        Ok(Self { server, network: Handle::current(), known: DashMap::new() })
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl Future<Output = Answer<T>> + Send + 'static,
    ) -> Result<T> {
        let asking = self.network.spawn(async { tokio::time::timeout(TIMEOUT, question).await? });
        let answer = AbortOnDropHandle::new(asking).await.map_err(|cause| cause.to_string());
        answer.and_then(|answer| answer.map_err(|cause| cause.to_string())).map_err(|cause| {
            tracing::error!("cannot ask LDAP: {cause}");
            ErrorKind::Unavailable.error("LDAP cannot be asked; the server's log says why")
        })
    }
}

#[async_trait]
impl Authenticator for Ldap {
    async fn accepts(&self, user: &User, credential: Credential<'_>) -> Result<bool> {
        match (credential, self.account(user).await?) {
            // A bind without a password is an anonymous one, which many servers let succeed.
            (Credential::Password(password), Some(account)) if !password.is_empty() => {
                self.ask(self.server.clone().binds(account.stamp, password.to_owned())).await
            }
            _ => Ok(false),
        }
    }

    async fn account(&self, user: &User) -> Result<Option<Account>> {
        let memory = self.server.settings.get(&keys::LOGIN_MEMORY);
        if let Some(known) = self.known.get(user).filter(|known| known.1.elapsed() < memory) {
            return Ok(Some(known.0.clone()));
        }
        let account = self.ask(self.server.clone().find(user.clone())).await?;
        Ok(account.inspect(|account| {
            drop(self.known.insert(account.user.clone(), (account.clone(), Instant::now())))
        }))
    }

    fn checks_scrambles(&self) -> bool {
        false
    }
}
