use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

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

    /// For calls that are the deployment's own, not any client's.
    pub fn operator() -> Self {
        Self("operator".into())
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

#[async_trait]
pub trait Authenticator: Send + Sync {
    async fn authenticate(&self, user: &User, password: &str) -> Result<()>;
}

/// Believes every name.
pub struct Anyone;

#[async_trait]
impl Authenticator for Anyone {
    async fn authenticate(&self, _: &User, _: &str) -> Result<()> {
        Ok(())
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

    /// It tells secrets apart and gives none away.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.0.clone().chain_update("fingerprint").finalize().into_bytes()[..6])
    }

    fn login(&self, engine_id: &str, user: &User) -> Hmac<Sha256> {
        self.mac(format!("login to {engine_id}").as_bytes(), user)
    }

    /// The password with which a gateway acts for `user`. It opens no other engine, even at the same address.
    pub(crate) fn engine_password(&self, engine_id: &str, user: &User) -> String {
        hex::encode(self.login(engine_id, user).finalize().into_bytes())
    }
}

/// Admits a gateway to an engine, or an operator whose password is the secret itself.
pub struct SecretHolders {
    pub secret: Secret,
    pub engine_id: String,
}

#[async_trait]
impl Authenticator for SecretHolders {
    async fn authenticate(&self, user: &User, password: &str) -> Result<()> {
        let proves = |password: &str| {
            hex::decode(password)
                .is_ok_and(|proof| self.secret.login(&self.engine_id, user).verify_slice(&proof).is_ok())
        };
        if proves(password) || proves(&Secret::new(password).engine_password(&self.engine_id, user)) {
            return Ok(());
        }
        Err(ErrorKind::Denied.error("this engine serves only callers that hold the deployment's secret"))
    }
}
