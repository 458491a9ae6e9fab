//! The home folder and the settings, as the command line names them.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cubegate_conf::{Home, Settings, ZooKeeperAuth, keys};
use cubegate_ha::{Entry, LocalRegistry, Registry, ZooKeeperOptions, ZooKeeperRegistry};
use cubegate_protocol::Secret;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The folder of settings, logs and data [default: ~/.cubegate]
    #[arg(long, value_name = "DIR", env = "CUBEGATE_HOME", global = true)]
    home: Option<PathBuf>,
    /// The settings file [default: cubegate-defaults.conf in the home folder, if it is there]
    #[arg(long, value_name = "FILE", global = true)]
    conf: Option<PathBuf>,
    /// One setting, over those of the file
    #[arg(short = 'c', value_name = "KEY=VALUE", global = true)]
    settings: Vec<String>,
}

pub struct Deployment {
    pub home: Home,
    pub settings: Settings,
    pub secret: Secret,
}

pub fn default_home() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".cubegate"))
}

impl Arguments {
    pub fn open(self) -> Result<Deployment> {
        let path = self.home.or_else(default_home).context("this user has no home folder; give --home")?;
        let home =
            Home::open(&path).with_context(|| format!("cannot open the home folder {}", path.display()))?;
        let mut settings = Settings::default();
        if let Some(file) = self.conf.or_else(|| Some(home.settings_file()).filter(|file| file.exists())) {
            settings.load(&file)?;
        }
        for setting in &self.settings {
            let (key, value) =
                setting.split_once('=').with_context(|| format!("-c takes KEY=VALUE, not '{setting}'"))?;
            settings.configure(key, value)?;
        }
        let secret = home.secret(&settings).context("cannot read the deployment's secret")?;
        Ok(Deployment { home, settings, secret: Secret::new(&secret) })
    }
}

impl Deployment {
    pub fn spans_hosts(&self) -> bool {
        !self.settings.get(&keys::HA_ADDRESSES).is_empty()
    }

    pub fn registry(&self) -> Result<Arc<dyn Registry>> {
        if !self.spans_hosts() {
            return Ok(Arc::new(LocalRegistry::new(self.home.registry())));
        }
        let settings = &self.settings;
        let (namespace, digest) = (settings.get(&keys::HA_NAMESPACE), settings.get(&keys::HA_AUTH_DIGEST).0);
        let uses_digest = settings.get(&keys::HA_AUTH_TYPE) == ZooKeeperAuth::Digest;
        ensure!(!namespace.trim_matches('/').is_empty(), "ha.namespace must not be empty");
        ensure!(
            !uses_digest || digest.contains(':'),
            "with DIGEST, ha.zookeeper.auth.digest must be user:password"
        );
        ensure!(
            uses_digest || digest.is_empty(),
            "ha.zookeeper.auth.digest needs ha.zookeeper.auth.type = DIGEST"
        );
        Ok(Arc::new(ZooKeeperRegistry::new(ZooKeeperOptions {
            addresses: settings.get(&keys::HA_ADDRESSES).replace(' ', ""),
            namespace,
            digest: uses_digest.then_some(digest),
            session_timeout: settings.get(&keys::HA_SESSION_TIMEOUT),
            connection_timeout: settings.get(&keys::HA_CONNECTION_TIMEOUT),
        })))
    }

    /// The address under which others reach a port that is bound here.
    pub fn advertised(&self, bound: SocketAddr) -> Result<String> {
        Ok(match self.settings.get(&keys::ADVERTISED_HOST).as_str() {
            "" if bound.ip().is_unspecified() => {
                format!("{}:{}", nix::unistd::gethostname()?.display(), bound.port())
            }
            "" => bound.to_string(),
            host => format!("{host}:{}", bound.port()),
        })
    }

    /// For this process.
    pub fn entry(&self, id: String, address: String) -> Result<Entry> {
        let warehouse = cubegate_engine::warehouse_id(&self.home.warehouse(&self.settings))?;
        // Containers can share a name, but not their network.
        let network = std::fs::metadata("/proc/self/ns/net").map_or(0, |network| network.ino());
        Ok(Entry::new(id, address)
            .with(Entry::HOST, &format!("{}-{network}", nix::unistd::gethostname()?.display()))
            .with(Entry::WAREHOUSE, &warehouse)
            .with(Entry::SECRET, &self.secret.fingerprint()))
    }
}
