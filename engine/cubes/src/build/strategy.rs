//! Decides which cuboids share the scan of the source in memory, and which come later, from a parent's files.

use cubegate_storage::catalog::ItemId;

use super::input::Dictionaries;
use super::sample::Sizes;

pub type Cuboid = Vec<ItemId>;

/// With fewer facts, no choice would spare the time that a sample takes.
const FEWEST_FACTS: u64 = 100_000;
/// A parent with a greater share of the source's rows is slower to read than a scan is to share.
const LARGEST_PARENT: f64 = 0.5;
/// A row in memory takes this many times what it does in a file.
const MEMORY_PER_BYTE: f64 = 4.0;

fn contains(parent: &Cuboid, child: &Cuboid) -> bool {
    parent.len() > child.len() && child.iter().all(|id| parent.contains(id))
}

/// Whether a sample is worth taking. It is not if the facts are few, or if the numbers of the dimensions' values
/// already show that every parent is small.
pub fn needs_estimates(cuboids: &[Cuboid], dictionaries: &Dictionaries, facts: u64) -> bool {
    let values = |id: &ItemId| {
        dictionaries.get(id).map_or(f64::INFINITY, |dictionary| dictionary.values.len() as f64 - 1.0)
    };
    let may_be_large =
        |parent: &&Cuboid| parent.iter().map(values).product::<f64>() > LARGEST_PARENT * facts as f64;
    facts >= FEWEST_FACTS
        && cuboids.iter().filter(may_be_large).any(|parent| cuboids.iter().any(|it| contains(parent, it)))
}

/// The cuboids that join the scan although another contains them: those with only large parents, as far as they fit
/// in `memory`. The others are left to a layer of their own, which may spill.
pub fn sharing_the_scan(cuboids: &[Cuboid], sizes: &impl Sizes, mut memory: f64) -> Vec<Cuboid> {
    let mut sized = Vec::from_iter(cuboids.iter().map(|cuboid| (cuboid, sizes.rows(cuboid))));
    sized.sort_by(|one, other| one.1.total_cmp(&other.1));
    let sharing = sized.iter().filter(|(cuboid, rows)| {
        let smallest_parent = sized.iter().find(|(parent, _)| contains(parent, cuboid));
        smallest_parent.is_some_and(|(_, rows)| *rows > LARGEST_PARENT * sizes.facts()) && {
            memory -= MEMORY_PER_BYTE * sizes.bytes(cuboid, *rows);
            memory >= 0.0
        }
    });
    sharing.map(|(cuboid, _)| Cuboid::clone(cuboid)).collect()
}

/// Sorts cuboids into layers. Each comes one layer after the last that contains it, unless it is `sharing` the first.
pub fn layers(mut cuboids: Vec<Cuboid>, sharing: &[Cuboid]) -> Vec<Vec<Cuboid>> {
    cuboids.sort_by_key(|cuboid| std::cmp::Reverse(cuboid.len()));
    let mut layers: Vec<Vec<Cuboid>> = Vec::new();
    for cuboid in cuboids {
        let is_parent = |parent: &Cuboid| cuboid.iter().all(|id| parent.contains(id));
        let last_parent = layers.iter().rposition(|layer| layer.iter().any(is_parent));
        match layers.get_mut(last_parent.filter(|_| !sharing.contains(&cuboid)).map_or(0, |layer| layer + 1))
        {
            Some(layer) => layer.push(cuboid),
            None => layers.push(vec![cuboid]),
        }
    }
    layers
}
