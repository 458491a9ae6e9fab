//! Tells the operator's address of a job's end.

use std::time::Duration;

use cubegate_conf::keys;
use ureq::tls::TlsConfig;

use super::Journal;
use crate::catalog::Job;
use crate::context::Shared;

const TRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(10);

/// In the background.
pub fn announce(engine: &Shared, job: &Job) {
    let (url, journal) = (engine.settings.get(&keys::WEBHOOK).0, Journal::of(&engine.warehouse, job.id));
    if url.is_empty() {
        return;
    }
    let body = serde_json::json!({
        "id": job.id,
        "cube": job.cube.to_string(),
        "kind": job.task.kind,
        "state": job.state,
        "submitter": job.submitter,
        "submitted": job.submitted,
        "ended": job.ended,
        "error": job.error.as_ref().map(|(_, message)| message),
    });
    let in_flight = engine.jobs.announcements.clone();
    std::thread::spawn(move || {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(TIMEOUT));
        let agent = config.proxy(None).max_redirects(0).build().new_agent();
        for attempt in 1..=TRIES {
            let Err(cause) = agent.post(&url).content_type("application/json").send(body.to_string()) else {
                break;
            };
            // The address may hold a secret, and users can read a job's log.
            tracing::warn!("cannot post to job.webhook.url: {}", cause.to_string().replace(&url, "it"));
            match attempt {
                TRIES => journal.log("The webhook could not be told; the engine's log says why"),
                _ => std::thread::sleep(Duration::from_secs(attempt.into())),
            }
        }
        drop(in_flight);
    });
}
