//! These types say why a segment is not valid, and why a cube does not answer. Code acts on the types, and only `words`
//! turns them into text.

mod words;

use cubegate_storage::catalog::Name;

/// A thing in a plan that keeps it from being flattened into tables and conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    OuterJoinToDerivedTable,
    NotATable,
    Grouping,
    Union,
    Window,
    OrderOrLimit,
    OtherOperator,
    OtherJoinType,
    NullSafeJoin,
    ForeignColumn,
    OuterColumn,
    CorrelatedSubquery,
    GroupingSets,
    VolatileFunction,
    StableFunction,
    Subquery,
    LargeExpression,
    UnknownExpression,
    SubqueryOutsideWhere,
    UnknownGroupingSets,
    ColumnBesideItsCast,
}

/// Why a segment no longer holds what its tables would give.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invalidation {
    TableChanged(Name),
    /// This lookup has a new key, for which some of the segment's facts had found no match.
    LookupGainedKey(Name),
    /// The cube's tables have no versions, and nothing stands in for them.
    NoChangeQuery,
    /// This name may stand for another column than at the build.
    ColumnReplaced(String),
    /// The segment's functions may have given other values in the release that built it.
    FunctionsRevised,
    MisplacedManifest,
    /// A file is damaged, or the check itself failed with this message.
    Failure(String),
}

/// A segment's state, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ready,
    /// The segment is valid, but was built for an earlier definition.
    Outdated,
    Stale(Invalidation),
    /// The segment is stale, and not even right as built: its definition has come to mean something else.
    Obsolete(Invalidation),
    Damaged(Invalidation),
}

/// A whole cube's state.
#[derive(Clone, Debug, PartialEq)]
pub enum CubeStatus {
    /// The verdict on the cube's worst segment, if that is not valid or no rows are missing.
    Worst(Verdict),
    /// This fact table has rows that no segment holds.
    Partial(Name),
    Unbuilt,
}

/// Why some fact rows must come from the source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Invalid(Invalidation),
    /// Segments lack a dimension or a measure that was added after their build.
    Outdated,
    /// Segments have not proved what the query's joins need.
    JoinsUnproved,
    /// This stream has events in windows that are still open.
    OpenWindows(Name),
    /// This fact table has rows that no segment holds.
    UnbuiltRows(Name),
}

/// What a query does with a column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ColumnUse {
    Filters,
    Groups,
    Reads,
    /// The query joins this table on the column.
    Joins(String),
}

/// Why a cube cannot answer a grouping. The texts within are SQL, as the user would have written it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Disabled(Name),
    NotBuilt(Name),
    Invalid(Invalidation),
    /// No segment spares any reading, or the cube cannot be united with source rows.
    Gap {
        cube: Name,
        gap: Gap,
    },
    FactOnOptionalSide(Name),
    FactOnlyInSubquery(Name),
    /// The cube's own WHERE has this condition.
    FilterNotImplied(String),
    /// The query lacks a join of the cube's that has multiplied, or else dropped, fact rows.
    JoinOmitted {
        table: Name,
        is_joined_otherwise: bool,
        has_multiplied: bool,
    },
    /// The cube's inner join to this table has dropped rows that the query's left join keeps.
    LeftJoinOfInner(Name),
    /// Without this key the rows that the cube's left join has padded cannot be told from the others.
    InnerJoinOfLeft {
        table: Name,
        key: String,
    },
    ColumnMissing {
        usage: ColumnUse,
        column: String,
        is_table_index: bool,
    },
    MeasureMissing(String),
    /// The cube has these dimensions, but not in one cuboid.
    CuboidMissing(String),
    /// The query could tell 0 from -0 in this dimension.
    SignOfZero(String),
    SubqueryNotRepeatable,
    /// Each table index has been refused.
    TableIndexes(Vec<Refusal>),
    /// The refusal may be due to the different time zones of the cube and the session.
    InOtherZone {
        refusal: Box<Refusal>,
        of_cube: String,
        of_session: String,
    },
    /// Looking at the cube failed with this message.
    Failure(String),
}

/// Why a query, or a part of it, reads the source.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    Refused {
        cube: Name,
        refusal: Refusal,
    },
    /// A cube that the user may not see has refused.
    RefusedUnseen,
    /// The cube answers, but not for all rows.
    Partly {
        cube: Name,
        gap: Gap,
    },
    Obstacle(Obstacle),
    RoutingOff,
    /// The query does not group this fact table.
    SingleRows(Name),
    /// No cube has one of these tables as its fact table.
    NoCube(Vec<Name>),
    /// The reasons would tell of rows or columns that the user may not see.
    Concealed,
}

/// The warning that stale segments slow a query down. It has the cube and the cause if the user may see them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slowdown(pub Option<(Name, Gap)>);

impl Verdict {
    /// Returns why the segment is not valid, or `None` if it is valid.
    pub fn invalidation(&self) -> Option<&Invalidation> {
        match self {
            Self::Ready | Self::Outdated => None,
            Self::Stale(reason) | Self::Obsolete(reason) | Self::Damaged(reason) => Some(reason),
        }
    }
}

impl Gap {
    pub fn slowdown(&self, cube: &Name) -> Option<Slowdown> {
        matches!(self, Self::Invalid(_)).then(|| Slowdown(Some((cube.clone(), self.clone()))))
    }
}
