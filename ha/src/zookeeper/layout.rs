//! Lays out ZooKeeper's paths and node names, as Kyuubi does.
//!
//! Hive's drivers read the data of any child of the namespace, so only gateways live there. A node's name holds its
//! whole entry, so one call lists a space.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Entry, Space};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'@');
const SEQUENCE: &str = ";sequence=";

fn segment(name: &str) -> String {
    match name {
        "" => "%".to_owned(),
        "." | ".." => name.replace('.', "%2E"),
        _ => utf8_percent_encode(name, ESCAPED).to_string(),
    }
}

/// `kind` is empty for a space's entries, and `_lock` for its lock.
pub fn path(namespace: &str, space: &Space, kind: &str) -> String {
    let (ours, below) = space.parts();
    let root = match space {
        Space::Gateways => String::new(),
        // A gateway of a later version launches engines of its own.
        Space::Engines(_) => format!("_{}_{}_CUBE", env!("CARGO_PKG_VERSION"), segment(ours)),
        _ => format!("_{ours}"),
    };
    below
        .into_iter()
        .fold(format!("/{namespace}{root}{kind}"), |path, name| format!("{path}/{}", segment(name)))
}

/// Returns the name of an entry's node, up to the sequence number that ZooKeeper appends.
pub fn name_prefix(entry: &Entry) -> String {
    let pair = |key: &str, value: &str| format!("{}={}", segment(key), utf8_percent_encode(value, ESCAPED));
    let mut pairs =
        vec![pair("serverUri", &entry.address), pair(Entry::VERSION, entry.attribute(Entry::VERSION))];
    pairs.extend(
        entry
            .attributes
            .iter()
            .filter(|(key, _)| *key != Entry::VERSION)
            .map(|(key, value)| pair(key, value)),
    );
    pairs.extend([pair("pid", &entry.pid.to_string()), pair("refId", &entry.id)]);
    pairs.join(";") + SEQUENCE
}

fn parse(name: &str) -> Option<(i64, Entry)> {
    let (pairs, sequence) = name.rsplit_once(SEQUENCE)?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = pairs.split(';').filter_map(|pair| pair.split_once('='));
    let mut attributes: std::collections::BTreeMap<_, _> =
        pairs.map(|(key, value)| (decode(key), decode(value))).collect();
    let (id, address, pid) =
        (attributes.remove("refId")?, attributes.remove("serverUri")?, attributes.remove("pid")?);
    Some((sequence.parse().ok()?, Entry { id, address, pid: pid.parse().ok()?, attributes }))
}

/// Returns the entries in order. A process that has registered again may still have its old node, and counts once.
pub fn entries(names: &[String]) -> Vec<Entry> {
    let (mut numbered, mut seen) =
        (Vec::from_iter(names.iter().filter_map(|name| parse(name))), std::collections::HashSet::new());
    numbered.sort_by_key(|(sequence, _)| *sequence);
    numbered.into_iter().map(|(_, entry)| entry).filter(|entry| seen.insert(entry.id.clone())).collect()
}

pub fn is_of(name: &str, id: &str) -> bool {
    parse(name).is_some_and(|(_, entry)| entry.id == id)
}
