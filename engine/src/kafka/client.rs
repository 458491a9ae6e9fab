//! Reads a topic's committed events with librdkafka, from offsets that we keep. The calls block.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cubegate_base::error::{Result, bail};
use cubegate_connectors::endpoint::{Endpoint, Tls};
use cubegate_connectors::registry::{KAFKA, endpoint_of};
use cubegate_protocol::Principal;
use cubegate_storage::catalog::{Anchors, Catalog, Offsets, WrittenOptions};
use datafusion::error::DataFusionError;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::events::Decoder;
use super::offset_of;
use super::options::{LONGEST_TOPIC, is_of_connection};

const ADVICE: &str = "if the topic was made anew, run ALTER STREAM … RESTART FROM EARLIEST";

#[derive(Clone, PartialEq)]
pub struct Topic {
    pub endpoint: Endpoint,
    pub name: String,
}

/// Offsets of a partition that Kafka has deleted before they were read.
pub type Gap = (i32, Range<i64>);

/// Keeps librdkafka's last error. A call only times out, and this tells why a login or a connection failed.
#[derive(Default)]
struct LastComplaint(Mutex<Option<String>>);

impl ClientContext for LastComplaint {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastComplaint {}

struct Client {
    topic: Topic,
    consumer: Option<BaseConsumer<LastComplaint>>,
}

impl Client {
    fn new(topic: &Topic, settings: &[(&str, &str)]) -> Result<Self> {
        let endpoint = &topic.endpoint;
        let mut config = ClientConfig::new();
        let mechanism = endpoint.option("sasl_mechanism").map(str::to_uppercase);
        let protocol = if endpoint.tls == Tls::Disabled { "plaintext" } else { "ssl" };
        let is_verified = endpoint.tls != Tls::Required;
        config
            .set("bootstrap.servers", &endpoint.host)
            .set("client.id", "cubegate")
            .set(
                "security.protocol",
                if mechanism.is_some() { format!("sasl_{protocol}") } else { protocol.to_owned() },
            )
            .set("enable.ssl.certificate.verification", is_verified.to_string())
            .set("ssl.endpoint.identification.algorithm", if is_verified { "https" } else { "none" })
            .set("isolation.level", "read_committed")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set_log_level(RDKafkaLogLevel::Error);
        let password = endpoint.password()?;
        let optional = [
            ("sasl.mechanism", mechanism.as_deref()),
            ("sasl.username", endpoint.option("user")),
            ("sasl.password", password.as_deref()),
            // The OpenSSL that is compiled in would look where it was built.
            ("ssl.ca.location", endpoint.option("ca_file").or(Some("probe"))),
            ("ssl.certificate.location", endpoint.option("certificate_file")),
            ("ssl.key.location", endpoint.option("key_file")),
        ];
        for (key, value) in optional
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .chain(settings.iter().copied())
        {
            config.set(key, value);
        }
        let consumer = config.create_with_context(LastComplaint::default()).map_err(|cause| match cause {
            // The whole error would quote the setting's value.
            KafkaError::ClientConfig(_, problem, ..) => endpoint.failure(problem),
            other => endpoint.failure(other),
        });
        Ok(Self { topic: topic.clone(), consumer: Some(consumer?) })
    }

    fn consumer(&self) -> &BaseConsumer<LastComplaint> {
        self.consumer.as_ref().expect("it is taken only when this is dropped")
    }

    fn failure(&self, problem: impl std::fmt::Display) -> DataFusionError {
        let complaint =
            self.consumer().context().0.lock().clone().map(|it| format!(" ({it})")).unwrap_or_default();
        self.topic.endpoint.failure(format!("topic {}: {problem}{complaint}", self.topic.name))
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic.name, partition, offset)
                .map_err(|cause| self.failure(cause))?;
        }
        Ok(list)
    }
}

/// Closes the consumer on a thread of its own, since closing can wait for a broker that is gone.
impl Drop for Client {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        let _ = std::thread::Builder::new().spawn(move || drop(consumer));
    }
}

/// Asks where a topic's partitions start and end. It has its own connection, since a fetch could hold up a reader's.
pub struct OffsetProbe(Client);

impl OffsetProbe {
    pub fn new(topic: &Topic) -> Result<Self> {
        Client::new(topic, &[]).map(Self)
    }

    pub fn starts(&self) -> Result<Offsets> {
        self.offsets(Offset::Beginning)
    }

    /// Returns where the partitions end, before any transaction that is still open.
    pub fn ends(&self) -> Result<Offsets> {
        self.offsets(Offset::End)
    }

    /// Returns where the partitions end, and fails if the topic has less than has been read from it.
    pub fn ends_after(&self, read: &Offsets) -> Result<Offsets> {
        let ends = self.ends()?;
        match read.iter().find(|(partition, offset)| offset_of(&ends, **partition) < **offset) {
            Some((partition, offset)) => Err(self.0.failure(format!(
                "partition {partition} ends before offset {offset}, up to which it has been read; {ADVICE}"
            ))),
            None => Ok(ends),
        }
    }

    fn offsets(&self, which: Offset) -> Result<Offsets> {
        let Self(client) = self;
        let consumer = self.0.consumer();
        let Topic { endpoint, name } = &self.0.topic;
        let hear_complaints = || while consumer.poll(Duration::from_millis(0)).is_some() {};
        let failed = |cause: KafkaError| {
            (0..100).for_each(|_| hear_complaints());
            client.failure(cause)
        };
        let metadata = consumer.fetch_metadata(Some(name), endpoint.timeout).map_err(failed)?;
        hear_complaints();
        consumer.context().0.lock().take();
        let topic = metadata.topics().first().ok_or_else(|| client.failure("there is no such topic"))?;
        if let Some(error) = topic.error() {
            return Err(client.failure(Code::from(error)));
        }
        let asked = client.list(topic.partitions().iter().map(|partition| (partition.id(), which)))?;
        let found = consumer.offsets_for_times(asked, endpoint.timeout).map_err(failed)?;
        let offsets = found.elements().into_iter().map(|it| match (it.error(), it.offset()) {
            (Ok(()), Offset::Offset(offset)) => Ok((it.partition(), offset)),
            (error, _) => Err(client.failure(format!(
                "partition {} has no offset: {}",
                it.partition(),
                error.err().map_or_else(|| "it has no leader".to_owned(), |cause| cause.to_string())
            ))),
        });
        offsets.collect()
    }
}

pub struct Reader {
    client: Client,
    /// The next offset of each partition. All events before these have been handed out.
    pub next: Offsets,
    pub anchors: Anchors,
    pub gaps: Vec<Gap>,
}

impl Reader {
    /// Opens a reader of the partitions in `from`. It reads their anchors' events again, to see that the topic is the
    /// same.
    pub fn new(topic: &Topic, from: Offsets, mut anchors: Anchors) -> Result<Self> {
        anchors.retain(|partition, (offset, _)| from.get(partition).is_some_and(|next| *offset < *next));
        let settings = [
            ("group.id", topic.endpoint.option("group").unwrap_or("cubegate")),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.max.messages.kbytes", "16384"),
        ];
        let client = Client::new(topic, &settings)?;
        let start = |partition, next: &i64| anchors.get(partition).map_or(*next, |(offset, _)| *offset);
        let assigned = client.list(
            from.iter().map(|(partition, next)| (*partition, Offset::Offset(start(partition, next)))),
        )?;
        client.consumer().assign(&assigned).map_err(|cause| client.failure(cause))?;
        Ok(Self { client, next: from, anchors, gaps: Vec::new() })
    }

    pub fn failure(&self, problem: &str) -> DataFusionError {
        self.client.failure(problem)
    }

    /// Hands the decoder events until it is full or no more are ready. Waits up to `patience` for the first event,
    /// unless a partition ends.
    pub fn read(&mut self, decoder: &mut Decoder, patience: Duration) -> Result<()> {
        let mut wait = patience;
        let trouble = loop {
            match (!decoder.is_full()).then(|| self.client.consumer().poll(wait)).flatten() {
                Some(Ok(event)) => {
                    let (partition, offset, payload) =
                        (event.partition(), event.offset(), event.payload().unwrap_or_default());
                    let checksum =
                        crc32fast::hash(payload) ^ event.timestamp().to_millis().unwrap_or(0) as u32;
                    let next = self.next.entry(partition).or_default();
                    if offset >= *next {
                        *next = offset + 1;
                        self.anchors.insert(partition, (offset, checksum));
                        decoder.push(partition, offset, payload);
                    } else if self
                        .anchors
                        .get(&partition)
                        .is_some_and(|known| known.0 == offset && known.1 != checksum)
                    {
                        let problem = format!(
                            "partition {partition} has another event at offset {offset} than was read"
                        );
                        return Err(self.client.failure(format!("{problem}; {ADVICE}")));
                    }
                    wait = Duration::ZERO;
                }
                Some(Err(KafkaError::PartitionEOF(_))) => wait = Duration::ZERO,
                other => break other.and_then(Result::err),
            }
        };
        match trouble {
            Some(KafkaError::MessageConsumption(Code::AutoOffsetReset)) => return self.skip_deleted(),
            // The client tries again. After any other error it could go on beyond events that it has not delivered.
            Some(KafkaError::MessageConsumption(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::GroupAuthorizationFailed
                | Code::CoordinatorNotAvailable
                | Code::NotCoordinator,
            ))
            | None => {}
            Some(other) => return Err(self.client.failure(other)),
        }
        // Transactions' markers and aborted events take up offsets, but are never delivered.
        for position in
            self.client.consumer().position().map_err(|cause| self.client.failure(cause))?.elements()
        {
            if let Offset::Offset(offset) = position.offset() {
                self.next.entry(position.partition()).and_modify(|next| *next = offset.max(*next));
            }
        }
        Ok(())
    }

    fn skip_deleted(&mut self) -> Result<()> {
        let probe = OffsetProbe::new(&self.client.topic)?;
        let starts = probe.starts()?;
        let _ = probe.ends_after(&self.next)?;
        let mut from = self.next.clone();
        let mut gaps = std::mem::take(&mut self.gaps);
        for (partition, next) in &mut from {
            let start = offset_of(&starts, *partition).max(*next);
            gaps.extend(
                Some((*partition, std::mem::replace(next, start)..start)).filter(|(_, gap)| !gap.is_empty()),
            );
        }
        let mut anchors = std::mem::take(&mut self.anchors);
        anchors.retain(|partition, (offset, _)| *offset >= offset_of(&starts, *partition));
        *self = Self { gaps, ..Self::new(&self.client.topic, from, anchors)? };
        Ok(())
    }
}

pub fn describe_gap((partition, gap): &Gap) -> String {
    format!(
        "offsets {} to {} of partition {partition} are lost: Kafka's retention deleted them before they were read",
        gap.start,
        gap.end - 1
    )
}

impl Topic {
    /// Finds the topic that a stream's options name. `owner` needs the right to the stream's connection.
    pub fn of(catalog: &Arc<Catalog>, owner: &Principal, options: &WrittenOptions) -> Result<Self> {
        let own =
            WrittenOptions::from_iter(options.clone().into_iter().filter(|(key, _)| is_of_connection(key)));
        let endpoint = match (options.get("connection"), own.keys().next()) {
            (Some(_), Some(key)) => bail!(Invalid, "option {key} belongs to the stream's connection"),
            (Some(connection), None) => endpoint_of(catalog, owner, &connection.to_lowercase())?,
            (None, None) => bail!(Invalid, "a stream needs the option connection or brokers"),
            (None, Some(_)) => Endpoint::new(None, &KAFKA, own)?,
        };
        let is_legal = |name: &&String| {
            (1..=LONGEST_TOPIC).contains(&name.len())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        match options.get("topic").filter(is_legal) {
            _ if endpoint.kind != &KAFKA => {
                bail!(Invalid, "a stream needs a connection of type KAFKA")
            }
            Some(name) => Ok(Self { endpoint, name: name.clone() }),
            None => bail!(Invalid, "a stream needs the option topic, of letters, digits, '.', '_' and '-'"),
        }
    }
}
