//! Finds the properties that a function has declared.

use std::any::Any;
use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use crate::aggregate::{Adapted, Extreme, Finish, StoppableWindow, Total, deduplicating};
use crate::builtin::Bound;
use crate::markers::Marker;
use crate::measure::{Plain, measure_properties};
use crate::operator::{Checked, Coalesce, Divide, IntervalOf, Negative};
use crate::property::{Declares, Properties, Property, of_stock_aggregate, of_stock_scalar, of_stock_window};

/// Gives the declared properties of a scalar, aggregate or window function, whether it is ours or a library's.
pub trait HasProperties {
    fn properties(&self) -> Properties;

    fn has(&self, property: Property) -> bool {
        self.properties().contains(&property)
    }
}

fn declared_by<T: Declares>(function: &dyn Any) -> Option<Properties> {
    function.downcast_ref::<T>().map(T::properties)
}

/// Finds the properties of one type of function.
type Finder = fn(&dyn Any) -> Option<Properties>;

/// The types of our functions that implement [`Declares`].
const OURS: &[Finder] = &[
    declared_by::<Bound>,
    declared_by::<Checked>,
    declared_by::<Negative>,
    declared_by::<Divide>,
    declared_by::<Coalesce>,
    declared_by::<IntervalOf>,
    declared_by::<Marker>,
    declared_by::<Finish>,
    declared_by::<Plain>,
    declared_by::<Total>,
    declared_by::<Extreme>,
    measure_properties,
];

impl HasProperties for ScalarUDF {
    fn properties(&self) -> Properties {
        let inner: &dyn Any = self.inner().as_ref();
        OURS.iter().find_map(|find| find(inner)).unwrap_or_else(|| of_stock_scalar(self))
    }
}

impl HasProperties for AggregateUDF {
    fn properties(&self) -> Properties {
        let inner: &dyn Any = self.inner().as_ref();
        match inner.downcast_ref::<Adapted>() {
            Some(adapted) => adapted.inner.properties(),
            None => OURS.iter().find_map(|find| find(inner)).unwrap_or_else(|| of_stock_aggregate(self)),
        }
    }
}

impl HasProperties for WindowUDF {
    fn properties(&self) -> Properties {
        let inner: &dyn Any = self.inner().as_ref();
        of_stock_window(inner.downcast_ref::<StoppableWindow>().map_or(self, |stoppable| &stoppable.0))
    }
}

/// Wraps the aggregate so that it carries out DISTINCT. Returns `None` if the aggregate needs no such help.
pub fn honouring_distinct(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    (!function.has(Property::HandlesDistinct)).then(|| deduplicating(function.clone()))
}
