//! Reads and writes whole MySQL packets on a socket, and makes the three that end a reply: OK, EOF and error.

use bytes::{Buf, BufMut, Bytes};
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;
use mysql_common::proto::MySerialize;

use super::LONGEST_PACKET;
use super::failure::{Failure, Outcome, PACKET_TOO_LARGE, PACKETS_OUT_OF_ORDER};
use super::outbox::{HEADER, Outbox, part_length};
use crate::Result;
use crate::socket::Socket;

pub struct Wire {
    pub socket: Socket,
    pub outbox: Outbox,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self { socket, outbox: Outbox::default() }
    }

    pub async fn read_command(&mut self) -> Outcome<Bytes> {
        self.read(0, LONGEST_PACKET).await
    }

    /// Sends the outbox, and reads the packet that goes on with the same exchange.
    pub async fn ask(&mut self, limit: usize) -> Outcome<Bytes> {
        self.flush().await?;
        self.read(self.outbox.next_number(), limit).await
    }

    async fn read(&mut self, expected: u8, limit: usize) -> Outcome<Bytes> {
        self.socket.fill(HEADER).await?;
        let (length, number) = (part_length(&self.socket.received), self.socket.received[HEADER - 1]);
        self.outbox.reply_to(number);
        if number != expected {
            let message =
                format!("this port speaks MySQL's protocol, and expected packet {expected}, not {number}");
            return Err(PACKETS_OUT_OF_ORDER.failure(message));
        } else if length > limit {
            return Err(PACKET_TOO_LARGE.failure(format!("a packet exceeds the limit of {limit} bytes")));
        }
        self.socket.fill(HEADER + length).await?;
        self.socket.received.advance(HEADER);
        Ok(self.socket.received.split_to(length).freeze())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write(&self.outbox.take()).await
    }

    /// Completes when the client hangs up.
    pub async fn closed(&mut self) {
        self.socket.closed(LONGEST_PACKET).await;
    }

    pub async fn hang_up(&mut self) {
        self.socket.hang_up().await;
    }

    pub fn push(&self, packet: &impl MySerialize) {
        let mut payload = Vec::new();
        packet.serialize(&mut payload);
        self.outbox.push(&payload);
    }

    pub fn ok(&self, affected_rows: u64, status: StatusFlags, warnings: u16) {
        let (mut payload, last_insert_id) = (vec![0], 0);
        payload.put_lenenc_int(affected_rows);
        payload.put_lenenc_int(last_insert_id);
        payload.put_u16_le(status.bits());
        payload.put_u16_le(warnings);
        self.outbox.push(&payload);
    }

    pub fn end_of_rows(&self, status: StatusFlags, warnings: u16) {
        self.outbox.push(&[&[0xfe][..], &warnings.to_le_bytes(), &status.bits().to_le_bytes()].concat());
    }

    pub fn error(&self, Failure { code, message }: &Failure) {
        let number = code.number.to_le_bytes();
        self.outbox
            .push(&[&[0xff][..], &number, b"#", code.sql_state.as_bytes(), message.as_bytes()].concat());
    }
}
