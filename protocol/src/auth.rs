//! Defines users, their credentials, the [`Authenticator`] trait that checks those, and the deployment's secret.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{ErrorKind, Result};

const LONGEST_USER_NAME: usize = 256;

/// The name under which a client logged in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User(Arc<str>);

impl User {
    /// An empty name becomes `anonymous`.
    pub fn new(name: &str) -> Result<Self> {
        if name.len() > LONGEST_USER_NAME || name.contains(char::is_control) {
            let rule = format!("a user name has at most {LONGEST_USER_NAME} bytes and no control characters");
            return Err(ErrorKind::Denied.error(rule));
        }
        Ok(Self(if name.is_empty() { "anonymous" } else { name }.into()))
    }

    /// Returns the user for the calls that are the deployment's own, not any client's. Nobody can log in under this
    /// name.
    pub fn operator() -> Self {
        Self("(operator)".into())
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for User {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// What a client shows at login.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    Password(&'a str),
    /// A MySQL client's answer to a challenge, by `caching_sha2_password` or `mysql_native_password`.
    Scramble {
        nonce: &'a [u8],
        answer: &'a [u8],
    },
}

/// What checking a scramble takes: for each of MySQL's methods, the digest of the password's digest, in hexadecimal.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScrambleKeys {
    sha256: String,
    sha1: String,
}

impl ScrambleKeys {
    pub fn of(password: &str) -> Self {
        Self {
            sha256: hex::encode(Sha256::digest(Sha256::digest(password))),
            sha1: hex::encode(Sha1::digest(Sha1::digest(password))),
        }
    }

    /// An answer is the password's digest, under a mask that is made from the key and the nonce.
    pub fn accept(&self, nonce: &[u8], answer: &[u8]) -> bool {
        fn unmasks<D: Digest>(key: &[u8], mask: [&[u8]; 2], answer: &[u8]) -> bool {
            let mask = D::digest(mask.concat());
            let digest = Vec::from_iter(mask.iter().zip(answer).map(|(mask, answer)| mask ^ answer));
            answer.len() == mask.len() && D::digest(digest)[..].ct_eq(key).into()
        }
        let [sha256, sha1] = [&self.sha256, &self.sha1].map(|key| hex::decode(key).unwrap_or_default());
        unmasks::<Sha256>(&sha256, [&sha256, nonce], answer) || unmasks::<Sha1>(&sha1, [nonce, &sha1], answer)
    }
}

#[derive(Clone)]
pub struct Account {
    /// The user's name as the authenticator spells it.
    pub user: User,
    pub groups: Vec<String>,
    /// When the stamp changes, the user's tokens and remembered logins end.
    pub stamp: String,
}

/// The names that were given to a new user after a removal, each with the time at which that last happened.
pub type Successions = Arc<BTreeMap<String, DateTime<Utc>>>;

#[async_trait]
pub trait Authenticator: Send + Sync {
    /// Whether the credential is right. An error means that this cannot be told.
    async fn accepts(&self, user: &User, credential: Credential<'_>) -> Result<bool>;

    /// Returns the user's account, or `None` if there is no such user.
    async fn account(&self, user: &User) -> Result<Option<Account>>;

    fn successions(&self) -> Result<Successions> {
        Ok(Arc::default())
    }

    /// Whether [`Credential::Scramble`] can be checked. If not, a MySQL client must send the password itself.
    fn checks_scrambles(&self) -> bool {
        true
    }
}

/// Believes every name.
pub struct Anyone;

#[async_trait]
impl Authenticator for Anyone {
    async fn accepts(&self, _: &User, _: Credential<'_>) -> Result<bool> {
        Ok(true)
    }

    async fn account(&self, user: &User) -> Result<Option<Account>> {
        Ok(Some(Account { user: user.clone(), groups: Vec::new(), stamp: String::new() }))
    }
}

/// The deployment's secret. It signs handles, and lets gateways into engines.
#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"))
    }

    pub(crate) fn mac(&self, purpose: &[u8], user: &User) -> Hmac<Sha256> {
        self.0.clone().chain_update(purpose).chain_update([0]).chain_update(user.name())
    }

    /// Returns a short digest that tells secrets apart and gives none away.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.0.clone().chain_update("fingerprint").finalize().into_bytes()[..6])
    }

    /// The `user:password` that guards the deployment's nodes. ZooKeeper sees it, but not the secret.
    pub fn zookeeper_digest(&self) -> String {
        format!("cubegate:{}", hex::encode(self.sign("zookeeper", &User::operator())))
    }

    /// The password with which a gateway acts for `user`. It opens no other engine, even at the same address.
    pub(crate) fn engine_password(&self, engine_id: &str, user: &User) -> String {
        hex::encode(self.sign(&format!("login to {engine_id}"), user))
    }

    /// Returns whether `password` is a gateway's for that engine, or else the secret itself, as an operator gives it.
    pub(crate) fn opens_engine(&self, engine_id: &str, user: &User, password: &str) -> bool {
        let expected = self.engine_password(engine_id, user);
        [password, &Self::new(password).engine_password(engine_id, user)]
            .iter()
            .any(|given| given.as_bytes().ct_eq(expected.as_bytes()).into())
    }

    pub(crate) fn sign(&self, purpose: &str, user: &User) -> [u8; 32] {
        self.mac(purpose.as_bytes(), user).finalize().into_bytes().into()
    }
}
