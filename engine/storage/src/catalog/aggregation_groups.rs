//! Expands an `AGGREGATION GROUP` into the cuboids that it stands for.

use super::cubes::{AggregationGroup, ItemId};

/// The alternative sets in which some dimensions can be in a cuboid.
type Choice = Vec<Vec<ItemId>>;

impl AggregationGroup<ItemId> {
    /// Returns the dimensions that are mandatory, in a hierarchy or in a joint.
    pub fn ruled(&self) -> impl Iterator<Item = &ItemId> {
        self.mandatory.iter().chain(self.hierarchies.iter().flatten()).chain(self.joints.iter().flatten())
    }

    fn choices(&self) -> Vec<Choice> {
        let hierarchies = self
            .hierarchies
            .iter()
            .map(|levels| (0..=levels.len()).map(|depth| levels[..depth].to_vec()).collect());
        let free =
            self.include.iter().filter(|id| !self.ruled().any(|ruled| ruled == *id)).map(|id| vec![*id]);
        let all_or_none = self.joints.iter().cloned().chain(free).map(|together| vec![Vec::new(), together]);
        [vec![self.mandatory.clone()]].into_iter().chain(hierarchies).chain(all_or_none).collect()
    }

    /// Returns the number of cuboids, as a float since it can be far beyond any integer.
    pub fn count(&self) -> f64 {
        self.choices().iter().map(|choice| choice.len() as f64).product()
    }

    /// Returns the group's cuboids, each with its dimensions in the order of `INCLUDE`.
    pub fn cuboids(&self) -> Vec<Vec<ItemId>> {
        let extend = |so_far: Choice, choice: &Choice| {
            so_far.iter().flat_map(|start| choice.iter().map(|more| [&start[..], more].concat())).collect()
        };
        let chosen = self.choices().iter().fold(vec![Vec::new()], extend);
        chosen
            .into_iter()
            .rev()
            .map(|cuboid| self.include.iter().copied().filter(|id| cuboid.contains(id)).collect())
            .collect()
    }
}
