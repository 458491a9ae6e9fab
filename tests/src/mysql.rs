//! MySQL's packets by hand, for what no real client would send.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const QUIT: u8 = 0x01;
pub const QUERY: u8 = 0x03;
pub const PING: u8 = 0x0e;
pub const PREPARE: u8 = 0x16;
pub const EXECUTE: u8 = 0x17;
pub const SEND_LONG_DATA: u8 = 0x18;
pub const CLOSE: u8 = 0x19;

const LONGEST_PART: usize = 0xff_ffff;

pub fn packet(number: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[number], payload].concat()
}

pub fn command(code: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    packet(0, &[&[code], body.as_ref()].concat())
}

/// The answer to the greeting, with protocol 4.1, plugins and multiple statements.
pub fn login(user: &str, plugin: &str, answer: &[u8]) -> Vec<u8> {
    let flags = 0x0009_8200_u32.to_le_bytes();
    let fields =
        [&flags[..], &[0; 28], user.as_bytes(), &[0, answer.len() as u8], answer, plugin.as_bytes(), &[0]];
    packet(1, &fields.concat())
}

pub fn login_without_password() -> Vec<u8> {
    login("ann", "caching_sha2_password", &[])
}

pub struct MysqlPeer {
    socket: TcpStream,
    pub nonce: Vec<u8>,
}

impl MysqlPeer {
    pub async fn greeted(address: &str) -> Self {
        let mut peer = Self { socket: TcpStream::connect(address).await.unwrap(), nonce: Vec::new() };
        let greeting = peer.read().await;
        let after_version = &greeting[greeting.iter().position(|byte| *byte == 0).unwrap() + 1..];
        peer.nonce = [&after_version[4..12], &after_version[31..43]].concat();
        peer
    }

    pub async fn logged_in(address: &str) -> Self {
        let mut peer = Self::greeted(address).await;
        peer.send(login_without_password()).await;
        assert_eq!(peer.reply().await, "OK");
        peer
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).await.unwrap();
    }

    pub async fn read(&mut self) -> Vec<u8> {
        let mut payload = Vec::new();
        loop {
            let (start, length) =
                (payload.len(), self.socket.read_u32_le().await.unwrap() as usize & LONGEST_PART);
            payload.resize(start + length, 0);
            self.socket.read_exact(&mut payload[start..]).await.unwrap();
            if length < LONGEST_PART {
                return payload;
            }
        }
    }

    /// The packets up to the one that ends a list.
    pub async fn list(&mut self) -> Vec<Vec<u8>> {
        let mut packets = Vec::new();
        loop {
            match self.read().await {
                end if end[0] == 0xfe && end.len() == 5 => return packets,
                packet => packets.push(packet),
            }
        }
    }

    /// `OK`, an error as its number and message, or the rows' bytes with `|` between them.
    pub async fn reply(&mut self) -> String {
        match self.read().await.as_slice() {
            [0, ..] => "OK".to_owned(),
            [0xff, low, high, rest @ ..] => {
                format!("{} {}", u16::from_le_bytes([*low, *high]), String::from_utf8_lossy(&rest[6..]))
            }
            _ => {
                self.list().await;
                Vec::from_iter(self.list().await.iter().map(|row| row.escape_ascii().to_string())).join("|")
            }
        }
    }

    /// Reads until the server falls silent, hangs up, and waits for the server to do the same.
    pub async fn hear_out(mut self) {
        let (silence, mut bytes) = (std::time::Duration::from_millis(20), [0; 4096]);
        while let Ok(Ok(1..)) = tokio::time::timeout(silence, self.socket.read(&mut bytes)).await {}
        let _ = self.socket.shutdown().await;
        self.socket.read_to_end(&mut Vec::new()).await.unwrap();
    }

    pub async fn is_closed(&mut self) -> bool {
        self.socket.read_u8().await.is_err()
    }
}
