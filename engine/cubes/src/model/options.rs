//! Parses and checks a cube's OPTIONS.

use bytesize::ByteSize;
use chrono::NaiveDateTime;
use croner::Cron;
use cubegate_base::error::{Result, about, bail, failure, suggestion};
use cubegate_conf::{ComputeMode, Value};
use cubegate_functions::time::Unit;
use cubegate_storage::catalog::{CHANGE_QUERY, COMPUTE, Cube, CubeOptions, TIER, UNITS};

const KEYS: [&str; 8] =
    ["budget", CHANGE_QUERY, COMPUTE, "freshness", "merge", "retention", "schedule", TIER];

#[derive(Default)]
pub struct Options {
    pub merge_tiers: Vec<Unit>,
    retention: Option<(u16, Unit)>,
    pub schedule: Option<Cron>,
    /// The bytes that the cuboids may take when they are chosen automatically.
    pub budget: Option<u64>,
    pub compute: Option<ComputeMode>,
}

fn unit(name: &str) -> Result<Unit> {
    let known = UNITS.iter().find(|unit| name.trim().to_uppercase().trim_end_matches('S') == **unit);
    Unit::named(known.ok_or_else(|| failure!(Invalid, "'{}' is not HOUR, DAY, MONTH or YEAR", name.trim()))?)
}

pub fn retention(value: &str) -> Result<(u16, Unit)> {
    match value.trim().split_once(' ').map(|(count, name)| (count.parse(), name)) {
        Some((Ok(count), name)) => Ok((count, unit(name)?)),
        _ => bail!(Invalid, "write a number up to 65535 and a unit, such as '36 MONTH', not '{value}'"),
    }
}

impl Options {
    pub fn of(cube: &Cube) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in &cube.options {
            options.set(key, value, cube).map_err(|error| about(&format!("option {key}"), error))?;
        }
        Ok(options)
    }

    /// Whether `freshness` is `as_built`. Each query asks this, so the other options are not parsed.
    pub fn serves_as_built(options: &CubeOptions) -> bool {
        options.get("freshness").is_some_and(|value| value.eq_ignore_ascii_case("as_built"))
    }

    fn set(&mut self, key: &str, value: &str, cube: &Cube) -> Result<()> {
        match key {
            "merge" | "retention" if cube.definition.partitioning.is_none() => {
                bail!(Invalid, "it needs PARTITION BY")
            }
            "merge" => self.merge_tiers = value.split(',').map(unit).collect::<Result<_>>()?,
            "retention" => self.retention = Some(retention(value)?),
            "schedule" => {
                let misspelled =
                    |cause| failure!(Invalid, "'{value}' is no cron pattern, such as '0 3 * * *': {cause}");
                self.schedule = Some(value.parse().map_err(misspelled)?);
            }
            "budget" => match value.parse::<ByteSize>() {
                Ok(size) if size.as_u64() > 0 => self.budget = Some(size.as_u64()),
                _ => bail!(Invalid, "write a size, such as '20GB', not '{value}'"),
            },
            "freshness" if Self::serves_as_built(&cube.options) || value.eq_ignore_ascii_case("exact") => {}
            "freshness" => bail!(Invalid, "it is 'exact' or 'as_built', not '{value}'"),
            _ if key.split('.').next() == Some(CHANGE_QUERY) => {}
            COMPUTE => {
                let place = ComputeMode::parse(value)
                    .map_err(|_| failure!(Invalid, "it is 'local' or 'cluster', not '{value}'"));
                self.compute = Some(place?);
            }
            TIER => {}
            _ => bail!(Invalid, "the options are {}{}", KEYS.join(", "), suggestion(key, KEYS)),
        }
        Ok(())
    }

    /// Returns the retention's horizon: slots that start before it have expired.
    pub fn horizon(&self, newest: NaiveDateTime) -> Option<NaiveDateTime> {
        self.retention.and_then(|(count, unit)| unit.add(-i128::from(count), newest).ok())
    }
}

/// Sets options and checks them all. An empty value restores an option's default.
pub fn set_options(cube: &mut Cube, pairs: &[(String, String)]) -> Result<()> {
    cube.options.extend(pairs.iter().cloned());
    cube.options.retain(|_, value| !value.is_empty());
    Options::of(cube).map(drop)
}
