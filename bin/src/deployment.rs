//! Opens the home folder and the settings that the command line names, and makes the registry, the authenticator and
//! the gate from them.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cubegate_conf::{Authentication, Home, Setting, Settings, ZooKeeperAuth, keys};
use cubegate_gateway::{Ldap, UsersFile};
use cubegate_ha::{Entry, LocalRegistry, Registry, ZooKeeperOptions, ZooKeeperRegistry, ZooKeeperTls};
use cubegate_protocol::audit::Audit;
use cubegate_protocol::{Anyone, Authenticator, Directory, Gate, Secret};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The folder of settings, logs and data [default: ~/.cubegate]
    #[arg(long, value_name = "DIR", env = "CUBEGATE_HOME", global = true)]
    home: Option<PathBuf>,
    /// The settings file, or - for standard input [default: cubegate-defaults.conf in the home folder, if it is there]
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
    /// The command line is kept so that the settings can be read again.
    pub arguments: Arguments,
}

pub fn default_home() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".cubegate"))
}

impl Arguments {
    pub fn open(self) -> Result<Deployment> {
        let path =
            self.home.clone().or_else(default_home).context("this user has no home folder; give --home")?;
        let home =
            Home::open(&path).with_context(|| format!("cannot open the home folder {}", path.display()))?;
        let mut settings = Settings::default();
        if let Some(file) =
            self.conf.clone().or_else(|| Some(home.settings_file()).filter(|file| file.exists()))
        {
            settings.load(&file)?;
        }
        for setting in &self.settings {
            let (key, value) =
                setting.split_once('=').with_context(|| format!("-c takes KEY=VALUE, not '{setting}'"))?;
            settings.configure(key, value)?;
        }
        crate::privacy::keep_files_private(&home, &settings);
        cubegate_engine::configure_s3(&home, &settings);
        let secret = home.secret(&settings).context("cannot read the deployment's secret")?;
        Ok(Deployment { home, settings, secret: Secret::new(&secret), arguments: self })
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
        let auth = settings.get(&keys::HA_AUTH_TYPE);
        let uses_digest = auth == ZooKeeperAuth::Digest;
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
            digest: match auth {
                ZooKeeperAuth::Secret => Some(self.secret.zookeeper_digest()),
                ZooKeeperAuth::Digest => Some(digest),
                ZooKeeperAuth::None => None,
            },
            tls: settings.get(&keys::HA_TLS).then(|| self.zookeeper_tls()).transpose()?,
            session_timeout: settings.get(&keys::HA_SESSION_TIMEOUT),
            connection_timeout: settings.get(&keys::HA_CONNECTION_TIMEOUT),
        })))
    }

    fn zookeeper_tls(&self) -> Result<ZooKeeperTls> {
        let read = |setting: &Setting<String>| {
            let key = setting.declared.key;
            let file = self
                .home
                .file(&self.settings, setting)
                .with_context(|| format!("TLS to ZooKeeper needs {key}"))?;
            cubegate_protocol::tls::read_pem(&file).context(key)
        };
        let identity = match self.home.file(&self.settings, &keys::HA_CERTIFICATE) {
            Some(_) => Some((read(&keys::HA_CERTIFICATE)?, read(&keys::HA_PRIVATE_KEY)?)),
            None => None,
        };
        Ok(ZooKeeperTls { authorities: read(&keys::TRUSTED)?, identity })
    }

    pub fn users_file(&self) -> Result<UsersFile> {
        self.home
            .file(&self.settings, &keys::USERS_FILE)
            .map(UsersFile::new)
            .context("authentication.file is empty")
    }

    pub fn directory(&self) -> Result<Arc<Directory>> {
        let authenticator: Box<dyn Authenticator> = match self.settings.get(&keys::AUTHENTICATION) {
            Authentication::None | Authentication::NoSasl => Box::new(Anyone),
            Authentication::File => {
                let file = self.users_file()?;
                file.list().map(|_| Box::new(file))?
            }
            Authentication::Ldap => Box::new(Ldap::new(&self.home, &self.settings)?),
        };
        Ok(Arc::new(Directory::new(authenticator, self.settings.clone())))
    }

    pub fn audit(&self) -> Audit {
        Audit::new(self.settings.get(&keys::AUDIT).then(|| self.home.logs()))
    }

    /// Makes the gate for the ports that clients connect to, of which `bound` is one.
    pub fn gate(&self, directory: Arc<Directory>, bound: SocketAddr) -> Result<Gate> {
        ensure!(
            self.settings.checks_passwords()
                || bound.ip().is_loopback()
                || self.settings.get(&keys::OPEN_TO_NETWORK),
            "anybody who reaches {} could log in as anybody; set authentication to FILE or LDAP, or {} to true",
            bound.ip(),
            keys::OPEN_TO_NETWORK.declared.key
        );
        Ok(Gate::for_clients(directory, self.secret.clone(), &self.home, self.audit())?)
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

    /// A volume that is not mounted looks like a place for a new warehouse. So the home remembers where one was.
    fn warehouse_id(&self) -> Result<String> {
        let (root, memo) = (self.home.warehouse(&self.settings), self.home.path().join("last-warehouse"));
        if root.is_relative() || root.starts_with(self.home.path()) {
            return Ok(cubegate_engine::warehouse_id(&root)?);
        }
        let was_there = std::fs::read(&memo).is_ok_and(|path| path == root.as_os_str().as_encoded_bytes());
        ensure!(
            !was_there || std::fs::read_dir(&root).is_ok_and(|mut entries| entries.next().is_some()),
            "the warehouse {} is gone. Mount its volume; or, to start an empty one, remove {}",
            root.display(),
            memo.display()
        );
        ensure!(
            root.parent().is_none_or(|parent| parent.exists()),
            "the folder above the warehouse {} is missing. Mount its volume, or make that folder",
            root.display()
        );
        let id = cubegate_engine::warehouse_id(&root)?;
        if !was_there {
            std::fs::write(&memo, root.as_os_str().as_encoded_bytes())
                .with_context(|| format!("cannot write {}", memo.display()))?;
        }
        Ok(id)
    }

    /// Makes the registry entry of this process.
    pub fn entry(&self, id: String, address: String) -> Result<Entry> {
        let warehouse = self.warehouse_id()?;
        // Containers can share a name, but not their network.
        let network = std::fs::metadata("/proc/self/ns/net").map_or(0, |network| network.ino());
        Ok(Entry::new(id, address)
            .with(Entry::HOST, &format!("{}-{network}", nix::unistd::gethostname()?.display()))
            .with(Entry::WAREHOUSE, &warehouse)
            .with(Entry::SECRET, &self.secret.fingerprint()))
    }
}
