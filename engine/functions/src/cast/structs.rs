//! Matches structs whose fields have different names. Fields pair up by position, as in Spark, where DataFusion would
//! go by name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};

/// Whether `test` holds for two structs of equal length that stand at the same place within the types.
fn any_pair(one: &DataType, other: &DataType, test: fn(&Fields, &Fields) -> bool) -> bool {
    match (one, other) {
        (DataType::List(one), DataType::List(other)) => any_pair(one.data_type(), other.data_type(), test),
        (DataType::Struct(one), DataType::Struct(other)) if one.len() == other.len() => {
            test(one, other)
                || one
                    .iter()
                    .zip(other)
                    .any(|(one, other)| any_pair(one.data_type(), other.data_type(), test))
        }
        _ => false,
    }
}

fn have_same_names(one: &Fields, other: &Fields) -> bool {
    one.iter().all(|field| other.find(field.name()).is_some())
}

pub fn have_other_names(one: &DataType, other: &DataType) -> bool {
    any_pair(one, other, |one, other| !have_same_names(one, other))
}

/// Whether two structs within the types have the same field names in another order. A cast then goes by name.
pub fn are_shuffled(one: &DataType, other: &DataType) -> bool {
    any_pair(one, other, |one, other| {
        have_same_names(one, other) && one.iter().zip(other).any(|(one, other)| one.name() != other.name())
    })
}

/// Renames the struct fields within a type. They get the names of `model` where that has a struct too, and otherwise
/// names that no other type has.
pub fn renamed(data_type: &DataType, model: &DataType) -> DataType {
    match (data_type, model) {
        (DataType::List(item), _) => {
            let model = if let DataType::List(item) = model { item.data_type() } else { &DataType::Null };
            DataType::List(Arc::new(Field::clone(item).with_data_type(renamed(item.data_type(), model))))
        }
        (DataType::Struct(fields), _) => {
            let field = |(place, field): (usize, &Arc<Field>)| {
                let model = if let DataType::Struct(models) = model { models.get(place) } else { None };
                let name = model.map_or(format!("Field{place}"), |it| it.name().clone());
                Field::new(
                    name,
                    renamed(field.data_type(), model.map_or(&DataType::Null, |it| it.data_type())),
                    true,
                )
            };
            DataType::Struct(fields.iter().enumerate().map(field).collect())
        }
        _ => data_type.clone(),
    }
}
