//! Finds how much memory the engines of this host may have, and how much a process holds.

use std::fs;
use std::path::Path;

use crate::{Settings, keys};

/// Reads a size in bytes from a file of /proc with lines such as `MemTotal: 16 kB`.
fn field(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"))?;
    value.trim().parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}

/// The machine's memory, or less if a container or a service manager has set a limit.
fn of_host() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let limit = |group: &Path| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    group.ancestors().filter_map(limit).chain(field("/proc/meminfo", "MemTotal:")).min().unwrap_or(u64::MAX)
}

/// Returns `server.limit.memory` in bytes, or the host's memory if that setting is 0.
pub fn memory_budget(settings: &Settings) -> u64 {
    Some(settings.get(&keys::HOST_MEMORY).as_u64()).filter(|given| *given > 0).unwrap_or_else(of_host)
}

/// Returns the bytes that a process holds, or 0 if it has ended. The executable and other files do not count, since the
/// system can drop them.
pub fn resident_memory(pid: u32) -> u64 {
    field(&format!("/proc/{pid}/status"), "RssAnon:").unwrap_or(0)
}
