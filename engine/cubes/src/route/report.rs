//! Reports how a query was routed, for EXPLAIN, warnings, the system tables and the history.

use cubegate_protocol::report;
use cubegate_storage::catalog::Name;

use crate::reason::{Miss, Slowdown};
use crate::workload::{CubeSuggestion, Need};

/// Where a query's rows come from, and why.
#[derive(Clone, Default)]
pub struct RouteReport {
    pub hits: Vec<Hit>,
    /// Why aggregates, or the whole query, read the source.
    pub misses: Vec<Miss>,
    /// Why cubes were refused for aggregates that another cube answers.
    pub passed_over: Vec<Miss>,
    /// The cubes that would answer what was missed.
    pub advice: Vec<CubeSuggestion>,
    /// The cuboids that answered, or would have.
    pub cuboids: Vec<Need>,
    /// The warnings about stale segments that slow the query down.
    pub warnings: Vec<Slowdown>,
    /// Whether fact rows come from the source. Without a hit, any table's rows count as facts.
    pub reads_facts: bool,
    /// Whether the details would tell of rows, columns or cubes that the user may not see.
    pub is_concealed: bool,
    pub had_hits: bool,
    /// Whether a cube answered with rows that may be stale.
    pub is_as_built: bool,
    /// Whether the rows came from the result cache instead.
    pub is_cached: bool,
}

#[derive(Clone)]
pub struct Hit {
    pub cube: Name,
    pub cuboid: String,
    pub rows: u64,
    /// Lines that name the segments used, and the lookups whose columns are derived from the cuboid's keys.
    pub details: Vec<String>,
}

impl RouteReport {
    pub fn without_details(self) -> Self {
        let misses = Vec::from_iter(self.reads_facts.then_some(Miss::Concealed));
        let warnings = self.warnings.iter().map(|_| Slowdown(None)).collect();
        Self {
            misses,
            warnings,
            reads_facts: self.reads_facts,
            is_concealed: true,
            had_hits: !self.hits.is_empty(),
            is_as_built: self.is_as_built,
            cuboids: self.cuboids,
            ..Self::default()
        }
    }

    pub fn name(&self) -> &'static str {
        match (self.hits.is_empty() && !self.had_hits, self.reads_facts) {
            _ if self.is_cached => "cache",
            (true, _) => "source",
            (false, true) => "hybrid",
            (false, false) => "cube",
        }
    }

    pub fn summary(&self) -> report::Route {
        let hit =
            |it: &Hit| report::Hit { cube: it.cube.to_string(), cuboid: it.cuboid.clone(), rows: it.rows };
        let advice = self.advice.iter().filter(|_| self.reads_facts);
        report::Route {
            kind: self.name().to_owned(),
            reads_source: self.reads_facts,
            cuboids: self.hits.iter().map(hit).collect(),
            reasons: self.misses.iter().map(Miss::to_string).collect(),
            advice: advice.map(|outline| outline.create_cube("new_cube")).collect(),
        }
    }

    /// Returns the report as the lines that EXPLAIN shows.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("route: {}", self.name())];
        for Hit { cube, cuboid, rows, details } in &self.hits {
            lines.push(format!("cube {cube}: cuboid {cuboid}, {rows} rows"));
            lines.extend(details.iter().map(|detail| format!("  {detail}")));
        }
        let misses = self.misses.iter().filter(|_| self.reads_facts);
        lines.extend(misses.chain(&self.passed_over).map(|reason| format!("not used: {reason}")));
        lines.extend(self.advice_lines());
        lines
    }

    pub fn advice_lines(&self) -> impl Iterator<Item = String> {
        self.advice
            .iter()
            .filter(|_| self.reads_facts)
            .map(|outline| format!("this would answer: {}", outline.create_cube("new_cube")))
    }

    pub fn needs(&self, user: &str) -> impl Iterator<Item = Need> {
        let outlines = self.advice.iter().filter(|_| self.reads_facts).cloned();
        outlines
            .map(|outline| Need::Cube { user: user.to_owned(), outline })
            .chain(self.cuboids.iter().cloned())
    }
}
