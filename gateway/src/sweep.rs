//! Removes what engines have left in the home folder when nobody saw them end, and old logs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cubegate_conf::Home;
use cubegate_protocol::audit::is_audit_log;

/// Younger files are left alone, since an engine locks its scratch folder only just after making it.
const NEW: Duration = Duration::from_secs(5);

fn older_than(age: Duration, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_old = move |path: &PathBuf| {
        path.metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|since| since > age))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_old)
}

pub fn sweep(home: &Home, log_age: Duration, audit_age: Duration) {
    older_than(audit_age, &home.logs())
        .filter(|log| is_audit_log(log))
        .for_each(|log| _ = fs::remove_file(log));
    for scratch in older_than(NEW, &home.scratch()) {
        if File::open(&scratch).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(scratch);
        }
    }
    for log in older_than(log_age.max(NEW), &home.logs()) {
        let engine_id =
            log.file_name().and_then(|name| name.to_str()?.strip_prefix("engine-")?.strip_suffix(".log"));
        if engine_id.is_some_and(|id| !home.scratch().join(id).exists()) {
            let _ = fs::remove_file(log);
        }
    }
}
