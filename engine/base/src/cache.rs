//! Provides caches that are bounded by the bytes of what they hold.

use datafusion::arrow::array::Array;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::scalar::ScalarValue;

/// A value that can tell a cache how many bytes it takes.
pub trait Weighed {
    fn bytes(&self) -> usize;
}

#[derive(Clone)]
pub struct ByBytes;

impl<K, V: Weighed> quick_cache::Weighter<K, V> for ByBytes {
    fn weight(&self, _: &K, value: &V) -> u64 {
        (value.bytes() + size_of::<(K, V)>()) as u64
    }
}

/// A cache in which one pass over many entries does not push out those that are used again and again.
pub type WeighedCache<K, V> = quick_cache::sync::Cache<K, V, ByBytes>;

/// Makes a cache with room for `bytes`. The cache has one shard, since an entry must fit within its shard.
pub fn weighed_cache<K: Eq + std::hash::Hash, V: Weighed + Clone>(bytes: usize) -> WeighedCache<K, V> {
    let options = quick_cache::OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(4096)
        .weight_capacity(bytes as u64)
        .build();
    WeighedCache::with_options(options.expect("all are set"), ByBytes, Default::default(), Default::default())
}

/// Estimates the bytes that a plan takes, for caches that hold plans.
pub fn plan_bytes(plan: &LogicalPlan) -> usize {
    let mut bytes = 0;
    let _ = plan.apply_with_subqueries(|node| {
        bytes += size_of::<LogicalPlan>() + 128 * node.schema().fields().len();
        node.apply_expressions(|expression| {
            expression.apply(|part| {
                bytes += size_of::<Expr>() + part.as_literal().map_or(64, ScalarValue::size);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    bytes
}

impl<T: Weighed + ?Sized> Weighed for std::sync::Arc<T> {
    fn bytes(&self) -> usize {
        T::bytes(self)
    }
}

impl Weighed for dyn Array {
    fn bytes(&self) -> usize {
        self.get_array_memory_size()
    }
}
