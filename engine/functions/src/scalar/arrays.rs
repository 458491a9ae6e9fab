//! Implements those of Spark's array and map functions for which DataFusion's treat NULL otherwise, or would compare
//! numbers as text.

use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use cubegate_base::memory::require_room;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StringViewBuilder, StructArray,
    UInt32Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::arrow::row::Rows;
use foldhash::HashSet;

use super::growing::array_repeat;
use super::items::{Pool, arrays_from, arrays_of};
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::builtin::{Builtin, Returns, array_of, entry_types, item_type};
use crate::cast::convert;

const ITEM: Returns = |types, _| {
    let item = item_type(&types[0]).or_else(|| Some(entry_types(&types[0])?.1));
    item.cloned().unwrap_or(DataType::Null)
};

/// The result type of `arrays_zip`. Its first argument has the names of the fields, as a JSON array.
const ZIPPED: Returns = |types, names| {
    let names: Vec<String> = names.and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
    let fields = types[1..].iter().enumerate().map(|(place, array)| {
        let name = names.get(place).cloned().unwrap_or_else(|| place.to_string());
        Field::new(name, item_type(array).cloned().unwrap_or(DataType::Null), true)
    });
    array_of(DataType::Struct(fields.collect()))
};

pub static CONCAT: Builtin =
    Builtin::columns(&["concat"], &[Items], FIRST, |it, _| chain(it, 0..it.len())).repeating();

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::columns(&["array_append"], &[Items, Item], FIRST, |it, _| chain(it, [0, 1])),
    Builtin::columns(&["array_prepend"], &[Items, Item], FIRST, |it, _| chain(it, [1, 0])),
    Builtin::columns(&["array_sort"], &[Sequence], FIRST, |it, _| sort(&it[0], |_| Some(true), true)),
    Builtin::columns(&["sort_array"], &[Sequence, Truth], FIRST, |it, _| {
        let ascends =
            |row| it.get(1).map_or(Some(true), |it| it.is_valid(row).then(|| it.as_boolean().value(row)));
        sort(&it[0], ascends, false)
    })
    .optional(1),
    Builtin::columns(&["array_distinct"], &[Sequence], FIRST, |it, _| distinct(it, None)),
    Builtin::columns(&["array_union"], &[Items, Items], FIRST, |it, _| distinct(it, None)),
    Builtin::columns(&["array_intersect"], &[Items, Items], FIRST, |it, _| distinct(it, Some(true))),
    Builtin::columns(&["array_except"], &[Items, Items], FIRST, |it, _| distinct(it, Some(false))),
    Builtin::columns(&["array_remove"], &[Items, Item], FIRST, remove),
    Builtin::columns(&["array_position"], &[Items, Item], BIGINT, |it, _| {
        let (pool, keys) = with_keys(it)?;
        let positions =
            pool.rows().map(|row| Some(position(&pool, &keys, row)?.map_or(0, |it| it as i64 + 1)));
        Ok(Arc::new(Int64Array::from_iter(positions)))
    }),
    Builtin::columns(&["array_contains"], &[Items, Item], BOOLEAN, contains),
    Builtin::columns(&["arrays_overlap"], &[Items, Items], BOOLEAN, overlap),
    Builtin::columns(&["arrays_zip"], &[Names, Sequence], ZIPPED, |it, result| zip(&it[1..], result))
        .repeating(),
    Builtin::columns(&["flatten"], &[Sequences], ITEM, flatten),
    Builtin::columns(&["element_at"], &[Sequence, Whole], ITEM, item_at).unless(
        |given| entry_types(given).is_some(),
        &Builtin::columns(&["element_at"], &[Keyed, Item], ITEM, value_at),
    ),
    Builtin::columns(&["array_join"], &[Texts, Text, Text], TEXT, |it, _| join(it, Some(""))).optional(1),
    Builtin::columns(&["join_values"], &[Texts, Text], TEXT, |it, _| join(it, None)),
    Builtin::library(&["array_repeat"], &[Any, Whole], array_repeat),
    Builtin::columns(&["slice"], &[Sequence, BigInt, BigInt], FIRST, slice),
];

fn with_keys(arguments: &[ArrayRef]) -> Result<(Pool, Rows)> {
    let pool = Pool::new(arguments)?;
    pool.keys().map(|keys| (pool, keys))
}

fn chain(arguments: &[ArrayRef], order: impl IntoIterator<Item = usize> + Clone) -> Result<ArrayRef> {
    let pool = Pool::new(arguments)?;
    pool.arrays(|row, chosen| {
        order
            .clone()
            .into_iter()
            .try_for_each(|argument| pool.places(argument, row).map(|it| chosen.extend(it)))
    })
}

fn sort(
    arrays: &ArrayRef,
    ascends: impl Fn(usize) -> Option<bool>,
    null_is_greatest: bool,
) -> Result<ArrayRef> {
    let (pool, keys) = with_keys(std::slice::from_ref(arrays))?;
    pool.arrays(|row, chosen| {
        chosen.extend(pool.places(0, row)?);
        chosen.sort_by_key(|place| (null_is_greatest && pool.is_null(*place), keys.row(*place)));
        ascends(row).map(|ascends| {
            if !ascends {
                chosen.reverse()
            }
        })
    })
}

/// Keeps each item once, in the order of first appearance. The items come from all arrays or, with `is_in_second`, are
/// those of the first array that the second has or lacks.
fn distinct(arguments: &[ArrayRef], is_in_second: Option<bool>) -> Result<ArrayRef> {
    let (pool, keys) = with_keys(arguments)?;
    let (mut seen, mut second) = (HashSet::default(), HashSet::default());
    pool.arrays(|row, chosen| {
        seen.clear();
        second.clear();
        chosen.extend(pool.places(0, row)?);
        if let Some(wanted) = is_in_second {
            second.extend(pool.places(1, row)?.map(|place| keys.row(place)));
            chosen.retain(|place| second.contains(&keys.row(*place)) == wanted);
        } else if arguments.len() > 1 {
            chosen.extend(pool.places(1, row)?);
        }
        chosen.retain(|place| seen.insert(keys.row(*place)));
        Some(())
    })
}

/// Returns the place in the pool of the item that is sought, which is the second argument, unless that is NULL.
fn sought(pool: &Pool, row: usize) -> Option<usize> {
    Some(pool.places(1, row)?.start).filter(|place| !pool.is_null(*place))
}

/// Finds the sought item's position in the array. The outer `None` means NULL, and the inner one that it is absent.
fn position(pool: &Pool, keys: &Rows, row: usize) -> Option<Option<usize>> {
    let key = keys.row(sought(pool, row)?);
    Some(pool.places(0, row)?.position(|place| keys.row(place) == key))
}

fn remove(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let (pool, keys) = with_keys(arguments)?;
    pool.arrays(|row, chosen| {
        let key = keys.row(sought(&pool, row)?);
        chosen.extend(pool.places(0, row)?.filter(|place| keys.row(*place) != key));
        Some(())
    })
}

fn contains(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let (pool, keys) = with_keys(arguments)?;
    let answers = pool.rows().map(|row| match position(&pool, &keys, row)? {
        Some(_) => Some(true),
        None => pool.places(0, row)?.all(|place| !pool.is_null(place)).then_some(false),
    });
    Ok(Arc::new(BooleanArray::from_iter(answers)))
}

fn overlap(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let (pool, keys) = with_keys(arguments)?;
    let answers = pool.rows().map(|row| {
        let (first, second) = (pool.places(0, row)?, pool.places(1, row)?);
        let known = HashSet::from_iter(first.clone().filter(|it| !pool.is_null(*it)).map(|it| keys.row(it)));
        if second.clone().any(|place| known.contains(&keys.row(place))) {
            return Some(true);
        }
        (first.is_empty() || second.is_empty() || !first.chain(second).any(|it| pool.is_null(it)))
            .then_some(false)
    });
    Ok(Arc::new(BooleanArray::from_iter(answers)))
}

fn places_in(lists: &ListArray, row: usize) -> Option<std::ops::Range<usize>> {
    lists.is_valid(row).then(|| lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize)
}

fn flatten(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let outer = arguments[0].as_list::<i32>();
    let inner = outer.values().as_list::<i32>();
    arrays_from(inner.values(), outer.len(), |row, chosen| {
        places_in(outer, row)?.try_for_each(|array| places_in(inner, array).map(|it| chosen.extend(it)))
    })
}

fn slice(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let lists = arguments[0].as_list::<i32>();
    let [starts, lengths] = [1, 2].map(|it| arguments[it].as_primitive::<Int64Type>());
    let bounds = starts.iter().zip(lengths).enumerate();
    let bounds =
        Vec::from_iter(bounds.map(|(row, (start, length))| Some((places_in(lists, row)?, start?, length?))));
    if bounds.iter().flatten().any(|(_, start, length)| *start == 0 || *length < 0) {
        bail!(Invalid, "slice needs a start other than 0, and a length that is not negative");
    }
    arrays_from(lists.values(), lists.len(), |row, chosen| {
        let (places, start, length) = bounds[row].clone()?;
        let skipped = if start > 0 { start - 1 } else { start + places.len() as i64 };
        chosen.extend(places.skip(skipped.try_into().unwrap_or(usize::MAX)).take(length as usize));
        Some(())
    })
}

/// Zips arrays into an array of structs. Shorter arrays are filled up with NULL.
fn zip(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let Some(DataType::Struct(fields)) = item_type(result) else {
        bail!(Internal, "arrays_zip has no fields")
    };
    let arrays = Vec::from_iter(arguments.iter().map(|it| it.as_list::<i32>()));
    let longest = |row| arrays.iter().try_fold(0, |most, it| Some(places_in(it, row)?.len().max(most)));
    let lengths = Vec::from_iter((0..arguments[0].len()).map(longest));
    let columns = arrays.iter().map(|lists| {
        let places = lengths.iter().enumerate().flat_map(|(row, length)| {
            let own = places_in(lists, row).into_iter().flatten().map(|place| Some(place as u32));
            own.chain(std::iter::repeat(None)).take(length.unwrap_or(0))
        });
        take(lists.values(), &UInt32Array::from_iter(places), None)
    });
    let items = StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, None)?;
    let nulls = NullBuffer::from_iter(lengths.iter().map(Option::is_some));
    arrays_of(Arc::new(items), lengths.iter().map(|it| it.unwrap_or(0)).collect(), Some(nulls))
}

fn item_at(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let (lists, positions) = (arguments[0].as_list::<i32>(), arguments[1].as_primitive::<Int64Type>());
    let places = positions.iter().enumerate().map(|(row, position)| {
        let place = match (places_in(lists, row), position) {
            (Some(_), Some(0)) => bail!(Invalid, "element_at counts from 1, so there is no element 0"),
            (Some(mut places), Some(position @ 1..)) => places.nth(position as usize - 1),
            (Some(mut places), Some(position)) => places.nth_back(position.unsigned_abs() as usize - 1),
            _ => None,
        };
        Ok(place.map(|place| place as u32))
    });
    Ok(take(lists.values(), &places.collect::<Result<UInt32Array>>()?, None)?)
}

fn value_at(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let maps = arguments[0].as_map();
    let wanted = &arguments[1];
    let field = Arc::new(Field::new_list_field(wanted.data_type().clone(), true));
    let map_keys = convert(maps.keys(), wanted.data_type())?;
    let map_keys = ListArray::try_new(field, maps.offsets().clone(), map_keys, maps.nulls().cloned())?;
    let (pool, keys) = with_keys(&[Arc::new(map_keys), wanted.clone()])?;
    let places =
        pool.rows().map(|row| Some(maps.value_offsets()[row] as u32 + position(&pool, &keys, row)?? as u32));
    Ok(take(maps.values(), &UInt32Array::from_iter(places), None)?)
}

/// Joins each array's texts with a separator. A third argument stands in for NULL items, which are skipped otherwise.
fn join(arguments: &[ArrayRef], of_nothing: Option<&str>) -> Result<ArrayRef> {
    let texts =
        arguments[1..].iter().map(|it| convert(it, &DataType::Utf8View)).collect::<Result<Vec<_>>>()?;
    let lists = arguments[0].as_list::<i32>();
    let mut joined = StringViewBuilder::new();
    let mut parts = Vec::new();
    let items = lists.values().as_string_view();
    let mut between = 0;
    for row in 0..lists.len() {
        let Some(places) = places_in(lists, row).filter(|_| texts.iter().all(|it| it.is_valid(row))) else {
            joined.append_null();
            continue;
        };
        let text = |argument: usize| texts.get(argument).map(|it| it.as_string_view().value(row));
        parts.clear();
        parts.extend(
            places.filter_map(|place| if items.is_valid(place) { Some(items.value(place)) } else { text(1) }),
        );
        between += parts.len() * text(0).into_iter().chain(text(1)).map(str::len).sum::<usize>();
        require_room("array_join", between)?;
        match parts.is_empty() {
            true => joined.append_option(of_nothing),
            false => joined.append_value(parts.join(text(0).unwrap_or_default())),
        }
    }
    Ok(Arc::new(joined.finish()))
}
