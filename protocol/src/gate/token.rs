//! Issues and checks bearer tokens, which have the form `NAME.EXPIRY.SIGNATURE`. Any gateway of the deployment can
//! check one, and none stores it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use chrono::{DateTime, Utc};
use subtle::ConstantTimeEq;

use crate::{Account, Secret, User};

pub fn issue(secret: &Secret, account: &Account, expires: DateTime<Utc>) -> String {
    let expiry = expires.timestamp_millis();
    let signature = secret.sign(&format!("token until {expiry} for {}", account.stamp), &account.user);
    format!("{}.{expiry}.{}", BASE64.encode(account.user.name()), BASE64.encode(signature))
}

/// Returns the user and the expiry that a token claims, without checking its signature.
pub fn claims(token: &str) -> Option<(User, DateTime<Utc>)> {
    let mut parts = token.split('.');
    let name = String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok()?;
    Some((User::new(&name).ok()?, DateTime::from_timestamp_millis(parts.next()?.parse().ok()?)?))
}

pub fn is_genuine(token: &str, secret: &Secret, account: &Account, expires: DateTime<Utc>) -> bool {
    issue(secret, account, expires).as_bytes().ct_eq(token.as_bytes()).into()
}
