//! Posts the end of each job to the address in `job.webhook.url`.

use std::time::Duration;

use cubegate_base::network;
use cubegate_conf::keys;
use cubegate_cubes::journal::Journal;
use cubegate_storage::catalog::Job;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use tokio::task::block_in_place;

use crate::context::EngineState;

const TRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Posts the job's end in the background, if a webhook is set.
pub fn announce(engine: &EngineState, job: &Job) {
    let url = engine.settings.get(&keys::WEBHOOK).0;
    let journal = Journal::of(&engine.warehouse, job.id);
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
    network::runtime().spawn(async move {
        let post = async || {
            let client = Client::builder().timeout(TIMEOUT).no_proxy().redirect(Policy::none()).build()?;
            let request = client.post(&url).header(CONTENT_TYPE, "application/json").body(body.to_string());
            request.send().await?.error_for_status()
        };
        for attempt in 1..=TRIES {
            let Err(cause) = post().await else { break };
            // The address may hold a secret, and users can read a job's log.
            tracing::warn!("cannot post to job.webhook.url: {:?}", cause.without_url());
            match attempt {
                TRIES => {
                    block_in_place(|| journal.log("The webhook could not be told; the engine's log says why"))
                }
                _ => tokio::time::sleep(Duration::from_secs(attempt.into())).await,
            }
        }
        drop(in_flight);
    });
}
