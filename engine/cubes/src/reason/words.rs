//! Turns the reasons into the text that users read in EXPLAIN, warnings and the system tables.

use std::fmt::{Display, Formatter, Result};

use cubegate_storage::catalog::Name;

use super::{ColumnUse, CubeStatus, Gap, Invalidation, Miss, Obstacle, Refusal, Slowdown, Verdict};

impl Display for Obstacle {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        formatter.write_str(match self {
            Self::OuterJoinToDerivedTable => "an outer join to something other than a plain table",
            Self::NotATable => "something other than a table",
            Self::Grouping => "another grouping",
            Self::Union => "a UNION",
            Self::Window => "a window function",
            Self::OrderOrLimit => "ORDER BY or LIMIT",
            Self::OtherOperator => "something other than tables, joins and filters",
            Self::OtherJoinType => "a full, semi or anti join",
            Self::NullSafeJoin => "a join on which NULLs match",
            Self::ForeignColumn => "a column of another query",
            Self::OuterColumn => "a column of an enclosing query",
            Self::CorrelatedSubquery => "a correlated subquery",
            Self::GroupingSets => "GROUPING SETS, ROLLUP or CUBE",
            Self::VolatileFunction => "a function whose value differs from row to row",
            Self::StableFunction => "a function whose value changes with the time or the session",
            Self::Subquery => "a subquery",
            Self::LargeExpression => "a very large expression",
            Self::UnknownExpression => "an unknown kind of expression",
            Self::SubqueryOutsideWhere => "a subquery outside WHERE",
            Self::UnknownGroupingSets => "these grouping sets",
            Self::ColumnBesideItsCast => "grouping sets with both a column and a cast of it",
        })
    }
}

impl Display for Invalidation {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        formatter.write_str(&match self {
            Self::TableChanged(table) => format!("table {table} has changed since the cube was built"),
            Self::LookupGainedKey(table) => {
                format!("table {table} has gained a key for which facts had found no match")
            }
            Self::NoChangeQuery => {
                "it has no change_query, so its database may have changed since it was built".to_owned()
            }
            Self::ColumnReplaced(name) => {
                format!("'{name}' may be another column than when the cube was built")
            }
            Self::FunctionsRevised => {
                "another version built it, in which its expressions may have had other values".to_owned()
            }
            Self::MisplacedManifest => "a manifest does not belong where it is".to_owned(),
            Self::Failure(message) => message.clone(),
        })
    }
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Outdated => "outdated",
            Self::Stale(_) | Self::Obsolete(_) => "stale",
            Self::Damaged(_) => "damaged",
        }
    }
}

const NOT_BUILT: &str = "it has not been built";
const ALTERED: &str = "segments were built before it was altered";

fn unbuilt_rows(fact: &Name) -> String {
    format!("table {fact} has rows that are not built")
}

impl CubeStatus {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Worst(verdict) => verdict.name(),
            Self::Partial(_) => "partial",
            Self::Unbuilt => "unbuilt",
        }
    }

    /// Returns what the cube lacks, or `None` if it is ready.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Worst(Verdict::Outdated) => Some(ALTERED.to_owned()),
            Self::Worst(verdict) => verdict.invalidation().map(ToString::to_string),
            Self::Partial(fact) => Some(unbuilt_rows(fact)),
            Self::Unbuilt => Some(NOT_BUILT.to_owned()),
        }
    }
}

fn gap_in(cube: &Name, gap: &Gap) -> String {
    let build = format!("run BUILD CUBE {}", cube.sql());
    match gap {
        Gap::Invalid(reason) => format!("{reason}; {build}"),
        Gap::Outdated => format!("{ALTERED}; wait for the backfill, or {build}"),
        Gap::JoinsUnproved => {
            "in some segments, facts found no match or several in a join that the query makes in another way"
                .to_owned()
        }
        Gap::OpenWindows(stream) => format!("stream {stream} has events in windows that are not ready"),
        Gap::UnbuiltRows(fact) => format!("{}; {build}", unbuilt_rows(fact)),
    }
}

impl Display for ColumnUse {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        match self {
            Self::Filters => formatter.write_str("filters on"),
            Self::Groups => formatter.write_str("groups by"),
            Self::Reads => formatter.write_str("reads"),
            Self::Joins(table) => write!(formatter, "joins {table} on"),
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        formatter.write_str(&match self {
            Self::Disabled(cube) => format!("it is disabled; run ALTER CUBE {} ENABLE", cube.sql()),
            Self::NotBuilt(cube) => format!("{NOT_BUILT}; run BUILD CUBE {}", cube.sql()),
            Self::Invalid(reason) => reason.to_string(),
            Self::Gap { cube, gap } => gap_in(cube, gap),
            Self::FactOnOptionalSide(fact) => format!("the query has {fact} on the optional side of an outer join"),
            Self::FactOnlyInSubquery(fact) => format!("the query reads {fact} only in a subquery"),
            Self::FilterNotImplied(filter) => format!("it holds only rows where {filter}, and the query lacks that condition"),
            Self::JoinOmitted { table, is_joined_otherwise, has_multiplied } => {
                let omits = if *is_joined_otherwise { "lacks the cube's join to" } else { "omits" };
                let effect = match has_multiplied {
                    true => "whose duplicate keys multiplied the cube's rows",
                    false => "and the cube lacks the rows that found no match there",
                };
                format!("the query {omits} {table}, {effect}")
            }
            Self::LeftJoinOfInner(table) => format!(
                "it has an inner join to {table} and the query a left join, and some rows found no match there"
            ),
            Self::InnerJoinOfLeft { table, key } => format!(
                "it has a left join to {table} and the query an inner join, and it needs the dimension {key} to tell which rows found no match"
            ),
            Self::ColumnMissing { usage, column, is_table_index } => {
                let place = if *is_table_index { "in its table index" } else { "a dimension" };
                format!("the query {usage} {column}, which is not {place}")
            }
            Self::MeasureMissing(call) => format!("it has no measure for {call}"),
            Self::CuboidMissing(dimensions) => format!("no cuboid has all of {dimensions}"),
            Self::SignOfZero(dimension) => format!("the query could tell 0 from -0 in {dimension}, which the cube holds as one"),
            Self::SubqueryNotRepeatable => {
                "some fact rows are not built, and a subquery could give other rows for those than for the cube's".to_owned()
            }
            Self::TableIndexes(refusals) => {
                Vec::from_iter(std::collections::BTreeSet::from_iter(refusals.iter().map(Self::to_string))).join(", and ")
            }
            Self::InOtherZone { refusal, of_cube, of_session } => {
                format!("{refusal} (it reads times in the zone {of_cube}, and this session in {of_session})")
            }
            Self::Failure(message) => message.clone(),
        })
    }
}

impl Display for Miss {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        formatter.write_str(&match self {
            Self::Refused { cube, refusal } => format!("cube {cube}: {refusal}"),
            Self::RefusedUnseen => "a cube on which you lack SELECT cannot answer".to_owned(),
            Self::Partly { cube, gap } => format!("cube {cube}, for some rows: {}", gap_in(cube, gap)),
            Self::Obstacle(obstacle) => format!("a cube cannot answer an aggregate over {obstacle}"),
            Self::RoutingOff => "cube.routing is off".to_owned(),
            Self::SingleRows(fact) => {
                format!("the query reads single rows of {fact}, and no table index has them")
            }
            Self::NoCube(tables) => {
                format!(
                    "no cube has {} as its fact table",
                    Vec::from_iter(tables.iter().map(Name::to_string)).join(" or ")
                )
            }
            Self::Concealed => "no cube has all that the query and its row filters need".to_owned(),
        })
    }
}

impl Display for Slowdown {
    fn fmt(&self, formatter: &mut Formatter) -> Result {
        match &self.0 {
            Some((cube, gap)) => {
                write!(formatter, "stale segments of cube {cube} slow this query down: {}", gap_in(cube, gap))
            }
            None => formatter.write_str("stale segments of a cube slow this query down"),
        }
    }
}
