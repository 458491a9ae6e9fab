//! The home folder and the settings, as the command line names them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cubegate_conf::{Home, Scope, Settings};
use cubegate_protocol::Secret;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The folder of settings, logs and data [default: ~/.cubegate]
    #[arg(long, value_name = "DIR", env = "CUBEGATE_HOME")]
    home: Option<PathBuf>,
    /// The settings file [default: cubegate-defaults.conf in the home folder, if it is there]
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// One setting, over those of the file
    #[arg(short = 'c', value_name = "KEY=VALUE")]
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
            settings.set(Scope::Server, key, value)?;
        }
        let secret =
            home.secret().with_context(|| format!("cannot read or make the secret in {}", path.display()))?;
        Ok(Deployment { home, settings, secret: Secret::new(&secret) })
    }
}
