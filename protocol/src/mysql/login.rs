//! Logs a MySQL client in: it sends the greeting and the password challenge, and reads the session's settings.

use std::collections::{BTreeMap, HashMap};

use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::misc::raw::RawBytes;
use mysql_common::misc::raw::bytes::{NullBytes, U8Bytes};
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse};

use super::SERVER_VERSION;
use super::columns::UTF8MB4_BIN;
use super::failure::{BAD_HANDSHAKE, Outcome, utf8};
use super::wire::Wire;
use crate::gate::Visit;
use crate::{Credential, ErrorKind, OpenSession, User};

const LONGEST_LOGIN: usize = 128 << 10;
const PROTOCOL_VERSION: u8 = 10;
const SHA2: AuthPlugin = AuthPlugin::CachingSha2Password;
const NATIVE: AuthPlugin = AuthPlugin::MysqlNativePassword;
const SHA2_LENGTH: usize = 32;
const NATIVE_LENGTH: usize = 20;
const FAST_AUTH_SUCCESS: [u8; 2] = [1, 3];
const SEND_PASSWORD: [u8; 2] = [1, 4];

/// Without `CLIENT_DEPRECATE_EOF`, so that all clients get the same packets.
const OFFERED: Flags = Flags::CLIENT_LONG_PASSWORD
    .union(Flags::CLIENT_FOUND_ROWS)
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_CONNECT_WITH_DB)
    .union(Flags::CLIENT_PROTOCOL_41)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_CONNECT_ATTRS)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

/// What was agreed with a client. It also holds when the client changes its user.
pub struct Handshake {
    pub flags: Flags,
    nonce: [u8; 20],
    attributes: HashMap<String, String>,
}

/// Who a client says it is.
pub struct Claim {
    name: String,
    database: String,
    answer: Vec<u8>,
    /// Whether the client has answered the challenge. If not, it waits to be told how to answer.
    has_answered: bool,
    prefers_native: bool,
}

impl Claim {
    fn new(name: &[u8], database: &[u8], answer: &[u8], plugin: Option<&AuthPlugin>) -> Outcome<Self> {
        Ok(Self {
            name: utf8(name, "the user name")?.to_owned(),
            database: utf8(database, "the database name")?.to_owned(),
            has_answered: match plugin {
                None | Some(AuthPlugin::CachingSha2Password) => true,
                Some(plugin) => *plugin == NATIVE && answer.len() == NATIVE_LENGTH,
            },
            prefers_native: plugin == Some(&NATIVE),
            answer: answer.to_vec(),
        })
    }
}

impl Handshake {
    pub async fn greet(wire: &mut Wire, connection_id: u32, visit: &mut Visit) -> Outcome<(Self, Claim)> {
        let mut nonce = [0; 20];
        getrandom::fill(&mut nonce).map_err(|cause| ErrorKind::Internal.error(cause.to_string()))?;
        // Clients read the nonce as text that ends at a zero.
        let nonce = nonce.map(|byte| b'%' + byte % 90);
        wire.push(&HandshakePacket::new(
            PROTOCOL_VERSION,
            SERVER_VERSION.as_bytes(),
            connection_id,
            std::array::from_fn(|index| nonce[index]),
            Some([&nonce[8..], &[0]].concat()),
            if visit.offers_tls() { OFFERED | Flags::CLIENT_SSL } else { OFFERED },
            UTF8MB4_BIN,
            StatusFlags::SERVER_STATUS_AUTOCOMMIT,
            Some(SHA2.as_bytes()),
        ));
        let mut packet = wire.ask(LONGEST_LOGIN).await?;
        let asked = Flags::from_bits_retain(ParseBuf(&packet).checked_eat_u32_le().unwrap_or_default());
        if !asked.contains(Flags::CLIENT_PROTOCOL_41) {
            return Err(BAD_HANDSHAKE.failure("bad handshake: the client must speak protocol 4.1"));
        } else if asked.contains(Flags::CLIENT_SSL) && !visit.offers_tls() {
            return Err(BAD_HANDSHAKE.failure("this port does not offer TLS"));
        } else if asked.contains(Flags::CLIENT_SSL) {
            visit.secure(&mut wire.socket).await?;
            packet = wire.ask(LONGEST_LOGIN).await?;
        }
        let response: HandshakeResponse = ParseBuf(&packet)
            .parse(())
            .map_err(|cause| BAD_HANDSHAKE.failure(format!("bad handshake: {cause}")))?;
        let database = response.db_name().unwrap_or_default();
        let claim = Claim::new(response.user(), database, response.scramble_buf(), response.auth_plugin())?;
        let attributes = response.connect_attributes().unwrap_or_default();
        Ok((Self { flags: asked & OFFERED, nonce, attributes }, claim))
    }

    /// Reads a claim from the body of `COM_CHANGE_USER`.
    pub fn new_claim(&self, body: &[u8]) -> Outcome<Claim> {
        let mut body = ParseBuf(body);
        let name: RawBytes<NullBytes> = body.parse(())?;
        let answer: RawBytes<U8Bytes> = body.parse(())?;
        let database: RawBytes<NullBytes> = body.parse(())?;
        let has_plugin =
            body.checked_eat_u16_le().is_some() && self.flags.contains(Flags::CLIENT_PLUGIN_AUTH);
        let plugin = has_plugin.then(|| AuthPlugin::from_bytes(body.eat_null_str()));
        Claim::new(name.as_bytes(), database.as_bytes(), answer.as_bytes(), plugin.as_ref())
    }

    /// Checks the claim with the client, and leaves only the final OK to be sent.
    pub async fn verify(
        &self,
        wire: &mut Wire,
        mut claim: Claim,
        visit: &Visit,
    ) -> Outcome<(User, OpenSession)> {
        let needs_password = visit.needs_password()?;
        if !claim.has_answered || needs_password && claim.answer.len() == NATIVE_LENGTH {
            let plugin = if claim.prefers_native && !needs_password { NATIVE } else { SHA2 };
            wire.push(&AuthSwitchRequest::new(plugin.as_bytes(), [&self.nonce[..], &[0]].concat()));
            claim.answer = wire.ask(LONGEST_LOGIN).await?.into();
        }
        let (name, settings) = claim.name.split_once('?').unwrap_or((&claim.name, ""));
        // Some clients send a zero for an empty password.
        let answer = if claim.answer == [0] { &[][..] } else { &claim.answer };
        let user = if needs_password && !answer.is_empty() {
            wire.outbox.push(&SEND_PASSWORD);
            let packet = wire.ask(LONGEST_LOGIN).await?;
            let password = utf8(packet.strip_suffix(&[0]).unwrap_or(&packet), "the password")?;
            visit.log_in(name, Credential::Password(password)).await?
        } else {
            let user = visit.log_in(name, Credential::Scramble { nonce: &self.nonce, answer }).await?;
            if answer.len() == SHA2_LENGTH {
                wire.outbox.push(&FAST_AUTH_SUCCESS);
            }
            user
        };
        let database = Some(claim.database.clone()).filter(|database| !database.is_empty());
        Ok((user, OpenSession { database, settings: self.settings(settings)?, ..OpenSession::default() }))
    }

    /// Returns the session's settings. Those in the user name override those in the connection's attributes.
    fn settings(&self, in_name: &str) -> Outcome<BTreeMap<String, String>> {
        let mut settings = BTreeMap::from([("sql.dialect".to_owned(), "mysql".to_owned())]);
        let attributes = self.attributes.iter();
        settings.extend(
            attributes
                .filter_map(|(key, value)| Some((key.strip_prefix("cubegate.")?.to_owned(), value.clone()))),
        );
        for pair in in_name.split([';', '&']).filter(|pair| !pair.is_empty()) {
            let malformed = || {
                ErrorKind::Invalid.error(format!("expected key=value after ? in the user name, not '{pair}'"))
            };
            let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
            settings.insert(key.to_owned(), value.to_owned());
        }
        Ok(settings)
    }
}
