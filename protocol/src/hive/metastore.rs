//! Implements a client for the calls that read a Hive Metastore. Versions 2.3 to 4 all have them.

use std::collections::BTreeMap;

use thrift::protocol::{TInputProtocol, TMessageType, TOutputProtocol, TType};
use tokio::net::TcpStream;

use super::codec::{self, Decode, Encode, Input, Output, decode_as, structs};
use super::transport::{Transport, garbled};
use crate::socket::Socket;
use crate::{ErrorKind, Result};

const LONGEST_REPLY: usize = 1 << 30;
const ALL_PARTITIONS: i16 = -1;
const MOST_PER_REQUEST: usize = 1000;

structs! {
    FieldSchema { 1 => name: String, 2 => type_name: String, 3 => comment: Option<String> }
    SerDeInfo { 2 => library: Option<String>, 3 => parameters: BTreeMap<String, String> }
    StorageDescriptor { 1 => columns: Vec<FieldSchema>, 2 => location: String, 3 => input_format: String, 7 => serde: SerDeInfo }
    Table {
        7 => storage: StorageDescriptor,
        8 => partition_keys: Vec<FieldSchema>,
        9 => parameters: BTreeMap<String, String>,
        12 => kind: String,
    }
    Partition { 1 => values: Vec<String>, 6 => storage: StorageDescriptor }

    Names { 1 => database: Option<String>, 2 => table: Option<String>, 3 => most: Option<i16> }
    PartitionNames { 1 => database: String, 2 => table: String, 3 => names: Vec<String> }
    /// An argument or a result that only wraps another.
    Wrapped<T> { 1 => inner: T }
    Outcome<T> { 0 => value: Option<T>, 1 => first: Option<Wrapped<String>>, 2 => second: Option<Wrapped<String>> }
}

/// The outcome of a call. The inner error is what the metastore has answered instead of a value.
pub type Reply<T> = Result<std::result::Result<T, String>>;

pub struct Metastore(Transport);

fn names(database: &str, table: Option<&str>) -> Names {
    Names { database: Some(database.to_owned()), table: table.map(str::to_owned), most: None }
}

impl Metastore {
    pub async fn connect(host: &str, port: u16) -> Result<Self> {
        let stream = TcpStream::connect((host, port))
            .await
            .map_err(|cause| ErrorKind::Unavailable.error(cause.to_string()))?;
        Ok(Self(Transport { framed: false, ..Transport::new(Socket::new(stream)?, LONGEST_REPLY) }))
    }

    pub async fn databases(&mut self) -> Reply<Vec<String>> {
        self.call("get_all_databases", Names::default()).await
    }

    pub async fn tables(&mut self, database: &str) -> Reply<Vec<String>> {
        self.call("get_all_tables", names(database, None)).await
    }

    pub async fn table(&mut self, database: &str, table: &str) -> Reply<Table> {
        let reply = self.call("get_table_req", Wrapped { inner: names(database, Some(table)) }).await?;
        Ok(reply.map(|Wrapped { inner }| inner))
    }

    /// Returns the partitions' names. Each has the form `day=2024-01-01/city=Bonn`, escaped as in a path.
    pub async fn partition_names(&mut self, database: &str, table: &str) -> Reply<Vec<String>> {
        let all = Names { most: Some(ALL_PARTITIONS), ..names(database, Some(table)) };
        self.call("get_partition_names", all).await
    }

    /// A metastore may limit the partitions of one request, so each refusal halves the next.
    pub async fn partitions(
        &mut self,
        database: &str,
        table: &str,
        names: &[String],
    ) -> Reply<Vec<Partition>> {
        let (mut left, mut most, mut partitions) = (names, MOST_PER_REQUEST, Vec::new());
        while !left.is_empty() {
            let (now, later) = left.split_at(most.min(left.len()));
            let request = PartitionNames {
                database: database.to_owned(),
                table: table.to_owned(),
                names: now.to_vec(),
            };
            match self.call::<Vec<Partition>>("get_partitions_by_names", request).await? {
                Ok(found) => {
                    partitions.extend(found);
                    left = later;
                }
                Err(_) if now.len() > 1 => most = now.len() / 2,
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(partitions))
    }

    async fn call<T: Decode + Default>(&mut self, name: &str, arguments: impl Encode) -> Reply<T> {
        let message = codec::message(name, TMessageType::Call, 0, |output| arguments.encode(output));
        self.0.write_message(message.map_err(garbled)?).await?;
        let reply = self.0.read_message().await?;
        let decode = || {
            let mut input = codec::input(&reply)?;
            if input.read_message_begin()?.message_type == TMessageType::Exception {
                return Ok(Err(Wrapped::<String>::decode(&mut input)?.inner));
            }
            let Outcome { value, first, second } = Outcome::<T>::decode(&mut input)?;
            Ok(value
                .ok_or_else(|| first.or(second).map_or_else(|| format!("{name} has failed"), |it| it.inner)))
        };
        decode().map_err(garbled)
    }
}
