//! Connects to S3 as the settings say.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cubegate_base::error::{Result, bail, failure};
use cubegate_base::network;
use cubegate_conf::{Home, Settings, keys};
use object_store::aws::AmazonS3Builder;
use object_store::client::SpawnedReqwestConnector;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::cache::DiskCache;

pub struct Setup {
    pub settings: Settings,
    pub scratch: PathBuf,
    pub cache: DiskCache,
}

pub static SETUP: OnceLock<Setup> = OnceLock::new();

/// Sets the S3 settings and the disk cache for the whole process. Only the first call counts.
pub fn configure_s3(home: &Home, settings: &Settings) {
    let cache = DiskCache::new(home.cache(), settings.get(&keys::S3_CACHE_SIZE).as_u64());
    let _ = SETUP.set(Setup { settings: settings.clone(), scratch: home.scratch(), cache });
}

pub fn connect_to_s3(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    let settings = &setup()?.settings;
    if bucket.is_empty()
        || !bucket.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
        || bucket.starts_with('.')
    {
        bail!(Invalid, "'{bucket}' is not the name of a bucket");
    }
    let timeout = settings.get(&keys::S3_TIMEOUT).0;
    let endpoint = settings.get(&keys::S3_ENDPOINT);
    let backoff = BackoffConfig { max_backoff: LONGEST_PAUSE, ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(settings.get(&keys::S3_REGION))
        .with_client_options(ClientOptions::new().with_timeout(timeout).with_allow_http(true))
        .with_retry(RetryConfig { backoff, max_retries: RETRIES, retry_timeout: timeout })
        .with_http_connector(SpawnedReqwestConnector::new(network::runtime().clone()));
    if url::Url::parse(&endpoint).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
    } else if !endpoint.is_empty() {
        bail!(Invalid, "s3.endpoint must start with https:// or http://, but is '{endpoint}'");
    }
    let (id, secret) = (settings.get(&keys::S3_ACCESS_KEY).0, settings.get(&keys::S3_SECRET_KEY).0);
    if !id.is_empty() && !secret.is_empty() {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    } else if !settings.get(&keys::S3_INSTANCE_ROLE) {
        bail!(Invalid, "s3://{bucket} needs the settings s3.access.key and s3.secret.key");
    }
    Ok(Arc::new(builder.build()?))
}

pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub const RETRIES: usize = 5;

pub fn setup() -> Result<&'static Setup> {
    SETUP.get().ok_or_else(|| failure!(Internal, "this process has no settings for S3"))
}
