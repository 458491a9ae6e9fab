//! Chooses the engine key of a new session.

use std::sync::Arc;

use cubegate_conf::{Settings, ShareLevel, keys};
use cubegate_ha::EngineKey;
use cubegate_protocol::{Backend, ErrorKind, Principal, Result, Topic, User};
use futures::future::join_all;

use crate::engines::Engines;

const LONGEST_SUBDOMAIN: usize = 100;
/// A pool's engine that runs nothing and has fewer sessions than this is preferred to launching another.
const FEW_SESSIONS: usize = 8;

/// Returns the key of the engine for a new session. `settings` are the session's.
pub async fn key_for(engines: &Arc<Engines>, who: &Principal, settings: &Settings) -> Result<EngineKey> {
    let engine_type = engine_type(who, settings)?;
    let level = settings.get(&keys::SHARE_LEVEL);
    let owner = owner_at(level, who).await?;
    let assigned = settings.without_client().get(&keys::SHARE_LEVEL);
    if level != assigned {
        let settings_at = |level: ShareLevel, owner| {
            engines.launcher.settings_of(&EngineKey {
                level: level.name().to_owned(),
                owner,
                subdomain: String::new(),
            })
        };
        let assigned_owner = owner_at(assigned, who).await?;
        let (own, chosen) =
            (settings_at(assigned, assigned_owner.clone()), settings_at(level, owner.clone()));
        require_within(&own, &chosen, &engines.launcher.settings)?;
        let command = own.get(&keys::LAUNCH_COMMAND);
        let is_same = command == chosen.get(&keys::LAUNCH_COMMAND)
            && (owner == assigned_owner || !command.depends_on_owner());
        if !command.is_empty() && !is_same {
            return Err(ErrorKind::Invalid.error(
                "the engine at that engine.share.level would not run under your engine.launch.command",
            ));
        }
    }
    let key = |subdomain: String| {
        let of_type = engine_type.as_ref().map(|name| EngineKey::subdomain_of_type(name, &subdomain));
        EngineKey {
            level: level.name().to_owned(),
            owner: owner.clone(),
            subdomain: of_type.unwrap_or(subdomain),
        }
    };
    let (named, pool_size) = (
        settings.get(&keys::SUBDOMAIN),
        settings.get(&keys::POOL_SIZE).min(settings.get(&keys::LARGEST_POOL).into()),
    );
    if level == ShareLevel::Connection {
        Ok(key(uuid::Uuid::new_v4().to_string()))
    } else if !named.is_empty() {
        subdomain(&named).map(key)
    } else if pool_size > 0 {
        let pool = subdomain(&settings.get(&keys::POOL_NAME))?;
        least_loaded(engines, (0..pool_size).map(|slot| key(format!("{pool}-{slot}"))).collect()).await
    } else {
        Ok(key("default".to_owned()))
    }
}

fn engine_type(who: &Principal, settings: &Settings) -> Result<Option<String>> {
    let Some(name) = settings.other_engine_type() else { return Ok(None) };
    if !settings.has_engine_type(&name) {
        Err(ErrorKind::Invalid.error(format!("the engine.type '{name}' is not configured: it needs engine.type.{name}.address or engine.type.{name}.command")))
    } else if !who.is_administrator && !who.is_among(&settings.get_named(&keys::TYPE_USERS, &name)) {
        Err(ErrorKind::Forbidden.error(format!("user {} is not among engine.type.{name}.users", who.user)))
    } else {
        Ok(Some(name))
    }
}

pub async fn owner_at(level: ShareLevel, who: &Principal) -> Result<String> {
    match level {
        ShareLevel::Connection | ShareLevel::User => Ok(who.user.to_string()),
        ShareLevel::Group => group_of(who).await,
        ShareLevel::Server => Ok("server".to_owned()),
    }
}

/// An owner who was given less than the server's default cannot choose a level whose engine has more.
fn require_within(own: &Settings, chosen: &Settings, default: &Settings) -> Result<()> {
    let memory = |settings: &Settings| settings.get(&keys::ENGINE_MEMORY).as_u64();
    let threads = |settings: &Settings| {
        Some(settings.get(&keys::ENGINE_THREADS)).filter(|count| *count > 0).map_or(u64::MAX, u64::from)
    };
    for (limit, of) in [
        (&keys::ENGINE_MEMORY.declared, memory as fn(&Settings) -> u64),
        (&keys::ENGINE_THREADS.declared, threads),
    ] {
        if of(own) < of(default).min(of(chosen)) {
            let (key, value) = (limit.key, own.shown(limit));
            return Err(ErrorKind::Invalid
                .error(format!("the engine at that engine.share.level exceeds your {key} of {value}")));
        }
    }
    Ok(())
}

fn subdomain(name: &str) -> Result<String> {
    if name.chars().count() > LONGEST_SUBDOMAIN || name.contains(char::is_control) {
        return Err(ErrorKind::Invalid.error(format!(
            "a subdomain has at most {LONGEST_SUBDOMAIN} characters, and no control characters"
        )));
    }
    Ok(name.to_lowercase())
}

async fn group_of(Principal { user, groups, .. }: &Principal) -> Result<String> {
    if let Some(group) = groups.first() {
        return Ok(group.to_owned());
    }
    let name = user.to_string();
    // The answer may come from a directory server.
    let look_up = move || -> nix::Result<String> {
        let group = nix::unistd::User::from_name(&name)?
            .map(|account| nix::unistd::Group::from_gid(account.gid))
            .transpose()?;
        Ok(group.flatten().map_or(name, |group| group.name))
    };
    let failed =
        |cause: String| ErrorKind::Unavailable.error(format!("cannot find the group of {user}: {cause}"));
    let found = tokio::task::spawn_blocking(look_up).await.map_err(|cause| failed(cause.to_string()))?;
    found.map_err(|cause| failed(cause.to_string()))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Load {
    Light {
        sessions: usize,
    },
    NotLaunched,
    Heavy {
        running: usize,
        sessions: usize,
    },
    /// The registry cannot be reached.
    Unknown,
}

async fn least_loaded(engines: &Arc<Engines>, mut slots: Vec<EngineKey>) -> Result<EngineKey> {
    let loads =
        join_all(slots.iter().map(async |key| load_of(engines, key).await.unwrap_or(Load::Unknown))).await;
    Ok(slots.swap_remove((0..loads.len()).min_by_key(|slot| &loads[*slot]).unwrap_or(0)))
}

async fn load_of(engines: &Arc<Engines>, key: &EngineKey) -> Result<Load> {
    let Some(link) = engines.serving(key).await? else { return Ok(Load::NotLaunched) };
    let report = link.guard(link.client.report(&User::operator(), &Topic::Usage)).await;
    let Some(report) = report.ok().filter(|report| !report.is_draining) else { return Ok(Load::NotLaunched) };
    Ok(match (report.usage.running_statements, report.usage.sessions) {
        (0, sessions @ ..FEW_SESSIONS) => Load::Light { sessions },
        (running, sessions) => Load::Heavy { running, sessions },
    })
}
