//! Chooses cuboids greedily: each time the one that speeds the queries up most for what it takes.
//!
//! A query costs the logarithm of the rows that it reads, so making any query ten times faster is worth the same.

use std::collections::{BTreeSet, HashMap};

use cubegate_storage::catalog::ItemId;

use crate::build::Sizes;
use crate::workload::DimensionUsage;

type Set = BTreeSet<ItemId>;
/// The dimensions that some queries read, and the weight of those queries.
pub type QueryPattern = (DimensionUsage<ItemId>, f64);

const MOST_CUBOIDS: usize = 32;
const MOST_PATTERNS: usize = 1000;
/// A candidate may grow by the dimensions of this many of the heaviest query patterns.
const MOST_ADDITIONS: usize = 32;
/// After this many estimates of rows, candidates no longer grow.
const MOST_ESTIMATES: usize = 4000;
/// Reading fewer rows spares no time that could be noticed.
const FEWEST_ROWS: f64 = 16_384.0;
/// What a fact row of the source costs, in rows of a cuboid.
const SOURCE_ROW: f64 = 4.0;
/// How much earlier a dimension stands for being in every filter.
const FILTER_PULL: f64 = 8.0;

pub struct Chosen {
    /// The cuboid's dimensions, in sort order.
    pub dimensions: Vec<ItemId>,
    pub rows: f64,
    pub bytes: f64,
}

pub struct CuboidChooser<'a, S> {
    sizes: &'a S,
    budget: f64,
    /// The query patterns, the heaviest first, each with its cost so far.
    patterns: Vec<(QueryPattern, f64)>,
    /// The cube's present cuboids. They cost less, so that the choice does not flip between near equals, and they keep
    /// their sort order.
    present: &'a [Vec<ItemId>],
    rows: HashMap<Set, f64>,
    chosen: Vec<Chosen>,
}

/// Returns the query patterns to expect while nothing is known: any one, two or three dimensions, as far as those can
/// be listed.
pub fn likely_patterns(dimensions: &[ItemId]) -> Vec<QueryPattern> {
    let mut patterns = Vec::new();
    let mut sets = vec![Set::new()];
    for _ in 0..3 {
        let longer = |set: &Set| {
            let later = dimensions.iter().filter(|id| set.last() < Some(id));
            Vec::from_iter(later.map(|id| set | &Set::from([*id])))
        };
        sets = sets.iter().flat_map(longer).take(MOST_PATTERNS + 1).collect();
        if patterns.len() + sets.len() > MOST_PATTERNS {
            break;
        }
        let usage = |set: &Set| DimensionUsage { dimensions: set.clone(), filtered: Set::new() };
        patterns.extend(sets.iter().map(|set| (usage(set), 1.0 / sets.len() as f64)));
    }
    patterns
}

fn cost(rows: f64) -> f64 {
    rows.max(FEWEST_ROWS).ln()
}

impl<'a, S: Sizes> CuboidChooser<'a, S> {
    pub fn new(
        sizes: &'a S,
        budget: f64,
        mut patterns: Vec<QueryPattern>,
        present: &'a [Vec<ItemId>],
    ) -> Self {
        patterns.sort_by(|one, other| other.1.total_cmp(&one.1));
        let of_source = cost(sizes.facts()) + SOURCE_ROW.ln();
        let patterns = patterns.into_iter().take(MOST_PATTERNS).map(|pattern| (pattern, of_source)).collect();
        Self { sizes, budget, patterns, present, rows: HashMap::new(), chosen: Vec::new() }
    }

    fn rows(&mut self, set: &Set) -> f64 {
        *self.rows.entry(set.clone()).or_insert_with(|| self.sizes.rows(&Vec::from_iter(set.iter().copied())))
    }

    fn bytes(&mut self, set: &Set) -> f64 {
        let rows = self.rows(set);
        self.sizes.bytes(&Vec::from_iter(set.iter().copied()), rows)
    }

    fn as_present(&self, set: &Set) -> Option<&'a Vec<ItemId>> {
        self.present.iter().find(|it| it.len() == set.len() && it.iter().all(|id| set.contains(id)))
    }

    pub fn fits(&mut self, set: &Set) -> bool {
        self.bytes(set) + self.chosen.iter().map(|it| it.bytes).sum::<f64>() <= self.budget
    }

    /// Chooses the cuboid, whether it fits the budget or not.
    pub fn take(&mut self, set: &Set) {
        let (rows, bytes) = (self.rows(set), self.bytes(set));
        for (_, least) in self.patterns.iter_mut().filter(|((usage, _), _)| usage.dimensions.is_subset(set)) {
            *least = least.min(cost(rows));
        }
        self.chosen.push(Chosen { dimensions: set.iter().copied().collect(), rows, bytes });
    }

    /// Returns what the cuboid gains for its price. A query pattern counts only if its rows are at least halved.
    fn worth(&mut self, set: &Set) -> f64 {
        if !self.fits(set) {
            return 0.0;
        }
        let own = cost(self.rows(set));
        let helped = self.patterns.iter().filter(|((usage, _), least)| {
            least - own >= std::f64::consts::LN_2 && usage.dimensions.is_subset(set)
        });
        let gain: f64 = helped.map(|((_, weight), least)| weight * (least - own)).sum();
        let price = self.bytes(set) / self.budget + 1.0 / MOST_CUBOIDS as f64;
        gain / price * if self.as_present(set).is_some() { 1.25 } else { 1.0 }
    }

    fn best(&mut self, candidates: Vec<Set>) -> Option<(f64, Set)> {
        let valued = candidates.into_iter().map(|set| (self.worth(&set), set));
        valued.filter(|(worth, _)| *worth > 0.0).max_by(|one, other| one.0.total_cmp(&other.0))
    }

    pub fn fill(&mut self) {
        let asked = Vec::from_iter(self.patterns.iter().map(|((usage, _), _)| usage.dimensions.clone()));
        let present = self.present.iter().take(MOST_PATTERNS).map(|cuboid| Set::from_iter(cuboid.clone()));
        let candidates = Vec::from_iter(asked.iter().cloned().chain(present));
        while self.chosen.len() < MOST_CUBOIDS
            && let Some((mut worth, mut set)) = self.best(candidates.clone())
        {
            while self.rows.len() < MOST_ESTIMATES
                && let Some(grown) =
                    self.best(asked.iter().take(MOST_ADDITIONS).map(|more| &set | more).collect())
                && grown.0 > worth
            {
                (worth, set) = grown;
            }
            self.take(&set);
        }
    }

    /// Returns the chosen cuboids, each sorted first by its dimensions with few values and frequent filters. Those then
    /// lie in long runs, which lets an index skip blocks for as many dimensions as can be.
    pub fn finish(mut self) -> Vec<Chosen> {
        let mut all = std::mem::take(&mut self.chosen);
        for chosen in &mut all {
            let set = Set::from_iter(chosen.dimensions.clone());
            let own = cost(chosen.rows);
            let served = self
                .patterns
                .iter()
                .filter(|((usage, _), least)| *least >= own && usage.dimensions.is_subset(&set));
            let served = Vec::from_iter(served.map(|(pattern, _)| pattern));
            let lateness = |id: &ItemId| {
                let filtering: f64 =
                    served.iter().filter(|it| it.0.filtered.contains(id)).map(|it| it.1).sum();
                let share = filtering / served.iter().map(|it| it.1).sum::<f64>().max(f64::MIN_POSITIVE);
                self.sizes.values(*id).ln() / (1.0 + FILTER_PULL * share)
            };
            match self.as_present(&set) {
                Some(present) => chosen.dimensions.clone_from(present),
                None => chosen.dimensions.sort_by(|one, other| lateness(one).total_cmp(&lateness(other))),
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Independent dimensions, each with as many values as its id says, over 100 million facts.
    struct Independent;

    impl Sizes for Independent {
        fn facts(&self) -> f64 {
            1e8
        }

        fn values(&self, id: ItemId) -> f64 {
            id.0.into()
        }

        fn rows(&self, cuboid: &[ItemId]) -> f64 {
            cuboid.iter().map(|id| self.values(*id)).product::<f64>().min(self.facts())
        }

        fn bytes(&self, _: &[ItemId], rows: f64) -> f64 {
            10.0 * rows
        }
    }

    fn choose(budget: f64, patterns: &[(&[u32], &[u32])]) -> Vec<Vec<u32>> {
        let set = |ids: &[u32]| Set::from_iter(ids.iter().copied().map(ItemId));
        let patterns = patterns
            .iter()
            .map(|(all, filtered)| (DimensionUsage { dimensions: set(all), filtered: set(filtered) }, 1.0));
        let mut chooser = CuboidChooser::new(&Independent, budget, patterns.collect(), &[]);
        chooser.fill();
        chooser.finish().into_iter().map(|it| it.dimensions.iter().map(|id| id.0).collect()).collect()
    }

    #[test]
    fn small_patterns_share_a_cuboid_and_large_ones_have_their_own() {
        let patterns: [(&[u32], &[u32]); 3] = [(&[5, 7], &[]), (&[7, 12], &[]), (&[500, 900], &[900])];
        assert_eq!(choose(1e9, &patterns), [vec![5, 7, 12], vec![900, 500]]);
        assert_eq!(choose(1e6, &patterns), [vec![5, 7, 12]]);
    }

    #[test]
    fn any_choice_stays_within_its_budget() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..20 {
            let dimensions = Vec::from_iter(Set::from_iter((0..6).map(|_| ItemId(random.u32(2..3000)))));
            let budget = 10_f64.powi(random.i32(5..10));
            let mut chooser = CuboidChooser::new(&Independent, budget, likely_patterns(&dimensions), &[]);
            chooser.fill();
            let chosen = chooser.finish();
            assert!((1..=MOST_CUBOIDS).contains(&chosen.len()));
            assert!(chosen.iter().map(|it| it.bytes).sum::<f64>() <= budget);
        }
    }
}
