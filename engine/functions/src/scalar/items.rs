//! Pools the items of a call's arrays in one column, so that an array function only has to choose among their places.

use std::ops::Range;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

pub type Places = Range<usize>;

pub struct Pool {
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    /// The items' places in `values`, by argument and row. A NULL array has none, and a single item is like an array of
    /// one.
    places: Vec<Vec<Option<Places>>>,
}

impl Pool {
    /// Pools the arguments, of which the first is an array. Each other one is an array of the same type, or an item.
    pub fn new(arguments: &[ArrayRef]) -> Result<Self> {
        let (mut parts, mut places, mut start) = (Vec::new(), Vec::new(), 0);
        for argument in arguments {
            let part = if argument.data_type() == arguments[0].data_type() {
                let lists = argument.as_list::<i32>();
                let offset = |row: usize| (lists.value_offsets()[row] - lists.value_offsets()[0]) as usize;
                let each = (0..lists.len())
                    .map(|row| lists.is_valid(row).then(|| start + offset(row)..start + offset(row + 1)));
                places.push(each.collect());
                lists.values().slice(lists.value_offsets()[0] as usize, offset(lists.len()))
            } else {
                places.push((start..start + argument.len()).map(|place| Some(place..place + 1)).collect());
                argument.clone()
            };
            start += part.len();
            parts.push(part);
        }
        let values = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
        Ok(Self { nulls: values.logical_nulls(), values, places })
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.places[0].len()
    }

    pub fn places(&self, argument: usize, row: usize) -> Option<Places> {
        self.places[argument][row].clone()
    }

    pub fn is_null(&self, place: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(place))
    }

    /// Returns, for each place, bytes that compare as its item does. NULL is least, and equal to itself.
    pub fn keys(&self) -> Result<Rows> {
        let converter = RowConverter::new(vec![SortField::new(self.values.data_type().clone())])?;
        Ok(converter.convert_columns(&[comparable(&self.values)?])?)
    }

    /// Makes an array for each row from the places that `choose` adds. The array is NULL if `choose` returns `None`.
    pub fn arrays(&self, choose: impl FnMut(usize, &mut Vec<usize>) -> Option<()>) -> Result<ArrayRef> {
        arrays_from(&self.values, self.rows().len(), choose)
    }
}

pub fn arrays_from(
    values: &ArrayRef,
    rows: usize,
    mut choose: impl FnMut(usize, &mut Vec<usize>) -> Option<()>,
) -> Result<ArrayRef> {
    let (mut all, mut chosen, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..rows {
        valid.push(choose(row, &mut chosen).is_some());
        lengths.push(if valid[row] { chosen.len() } else { 0 });
        all.extend(chosen.drain(..).take(lengths[row]).map(|place| place as u32));
    }
    arrays_of(take(values, &UInt32Array::from(all), None)?, lengths, Some(valid.into()))
}

pub fn arrays_of(items: ArrayRef, lengths: Vec<usize>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    if items.len() > i32::MAX as usize {
        bail!(Exhausted, "the arrays would have too many items");
    }
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, nulls)?))
}

/// Gives floats one zero and one NaN, since keys would tell their signs apart.
fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => {
            let plain = |x: f32| if x.is_nan() { f32::NAN } else { x + 0.0 };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(plain))
        }
        DataType::Float64 => {
            let plain = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain))
        }
        DataType::List(_) => {
            let (field, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(field, offsets, comparable(&items)?, nulls)?)
        }
        DataType::Struct(_) => {
            let (fields, columns, nulls) = values.as_struct().clone().into_parts();
            let columns = columns.iter().map(comparable).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, values.len())?)
        }
        DataType::Map(..) => bail!(Invalid, "maps cannot be compared"),
        _ => values.clone(),
    })
}
