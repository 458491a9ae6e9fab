use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use hmac::{Hmac, KeyInit, Mac};
use mysql_common::scramble::{scramble_native, scramble_sha256};
use sha2::Sha256;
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

impl Credential<'_> {
    /// Whether the client knows `password`.
    pub fn proves(self, password: &str) -> bool {
        let password = password.as_bytes();
        match self {
            Self::Password(given) => given.as_bytes().ct_eq(password).into(),
            Self::Scramble { answer: [], .. } => password.is_empty(),
            Self::Scramble { nonce, answer } => {
                scramble_sha256(nonce, password).is_some_and(|right| right.ct_eq(answer).into())
                    || scramble_native(nonce, password).is_some_and(|right| right.ct_eq(answer).into())
            }
        }
    }
}

#[async_trait]
pub trait Authenticator: Send + Sync {
    async fn authenticate(&self, user: &User, credential: Credential<'_>) -> Result<()>;
}

/// Believes every name.
pub struct Anyone;

#[async_trait]
impl Authenticator for Anyone {
    async fn authenticate(&self, _: &User, _: Credential<'_>) -> Result<()> {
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

    /// The password with which a gateway acts for `user`. It opens no other engine, even at the same address.
    pub(crate) fn engine_password(&self, engine_id: &str, user: &User) -> String {
        hex::encode(self.mac(format!("login to {engine_id}").as_bytes(), user).finalize().into_bytes())
    }
}

/// Admits a gateway to an engine, or an operator whose password is the secret itself.
pub struct SecretHolders {
    pub secret: Secret,
    pub engine_id: String,
}

#[async_trait]
impl Authenticator for SecretHolders {
    async fn authenticate(&self, user: &User, credential: Credential<'_>) -> Result<()> {
        let expected = self.secret.engine_password(&self.engine_id, user);
        let is_secret = |given| {
            Credential::Password(&Secret::new(given).engine_password(&self.engine_id, user)).proves(&expected)
        };
        if credential.proves(&expected)
            || matches!(credential, Credential::Password(given) if is_secret(given))
        {
            return Ok(());
        }
        Err(ErrorKind::Denied.error("this engine serves only callers that hold the deployment's secret"))
    }
}
