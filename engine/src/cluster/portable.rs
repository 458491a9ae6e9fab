//! Names a function so that another process of the same version finds the very same. A name alone would not do: ours,
//! Spark's and DataFusion's share some, and others have settings within them.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use cubegate_base::dialect::SqlDialect;
use cubegate_cubes::segment::{DictionaryFiles, GlobalDictionary};
use cubegate_functions::aggregate::count_distinct_texts;
use cubegate_functions::builtin::Bound;
use cubegate_functions::cast::Convert;
use cubegate_functions::markers::MARKERS;
use cubegate_functions::measure;
use cubegate_functions::operator::{Checked, Divide};
use cubegate_functions::registry::{aggregate_functions, find_builtin, scalar_functions};
use datafusion::execution::SessionStateDefaults;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, ScalarUDF};
use serde::{Deserialize, Serialize};

static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let operators = [Operator::Plus, Operator::Minus, Operator::Multiply];
    let calls = operators.map(|operator| Checked::call(Expr::default(), operator, Expr::default()));
    let calls = calls.into_iter().chain([Divide::call(Expr::default(), Expr::default())]);
    [
        calls.filter_map(function_of).collect(),
        scalar_functions(),
        MARKERS.to_vec(),
        measure::functions().1,
        SessionStateDefaults::default_scalar_functions(),
        datafusion_spark::all_default_scalar_functions(),
    ]
    .concat()
});

static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    let ours = [
        aggregate_functions(),
        measure::functions().0,
        measure::state_functions(),
        vec![count_distinct_texts()],
    ];
    [ours.concat(), SessionStateDefaults::default_aggregate_functions()].concat()
});

#[derive(Serialize, Deserialize)]
pub enum Portable {
    /// The function's position among the listed functions of its name.
    Listed(usize),
    Builtin {
        dialect: SqlDialect,
        zone: String,
    },
    Convert {
        to: String,
        misfits_are_null: bool,
    },
    GlobalDictionary {
        values: DictionaryFiles,
        data_type: String,
    },
}

fn function_of(call: Expr) -> Option<Arc<ScalarUDF>> {
    if let Expr::ScalarFunction(call) = call { Some(call.func) } else { None }
}

impl Portable {
    pub fn of_scalar(function: &ScalarUDF) -> Option<Self> {
        let (name, inner): (_, &dyn Any) = (function.name(), function.inner().as_ref());
        let portable = if let Some(global_dictionary) = inner.downcast_ref::<GlobalDictionary>() {
            let (values, data_type) = global_dictionary.all_values()?;
            return Some(Self::GlobalDictionary { values: values.clone(), data_type: data_type.to_string() });
        } else if let Some((_, dialect, zone)) = inner.downcast_ref().map(Bound::identity) {
            Self::Builtin { dialect, zone: zone.to_owned() }
        } else if let Some(Convert { to, misfits_are_null, .. }) = inner.downcast_ref() {
            Self::Convert { to: to.to_string(), misfits_are_null: *misfits_are_null }
        } else {
            Self::Listed(SCALARS.iter().filter(|it| it.name() == name).position(|it| **it == *function)?)
        };
        portable.scalar(name).is_some_and(|found| *found == *function).then_some(portable)
    }

    pub fn scalar(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        match self {
            Self::Listed(place) => SCALARS.iter().filter(|it| it.name() == name).nth(*place).cloned(),
            Self::Builtin { dialect, zone } => Some(find_builtin(name, *dialect)?.bind(*dialect, zone)),
            Self::Convert { to, misfits_are_null } => {
                function_of(Convert::call(Expr::default(), &to.parse().ok()?, *misfits_are_null))
            }
            Self::GlobalDictionary { values, data_type } => {
                let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
                let memory = MemoryConsumer::new(name).register(&pool);
                Some(Arc::new(
                    GlobalDictionary::of(values.clone(), data_type.parse().ok()?, true, (memory, u64::MAX))
                        .ok()?
                        .into(),
                ))
            }
        }
    }

    pub fn of_aggregate(function: &AggregateUDF) -> Option<Self> {
        AGGREGATES
            .iter()
            .filter(|it| it.name() == function.name())
            .position(|it| **it == *function)
            .map(Self::Listed)
    }

    pub fn aggregate(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let Self::Listed(place) = self else { return None };
        AGGREGATES.iter().filter(|it| it.name() == name).nth(*place).cloned()
    }
}
