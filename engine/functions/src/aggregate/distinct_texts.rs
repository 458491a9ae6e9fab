//! Computes `COUNT(DISTINCT text)` for many groups in one hash set. DataFusion's gives each group a table of several
//! kilobytes, and counts their memory only after it has made thousands.

use std::collections::HashSet;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeBinaryArray, ListArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

const GROUP_BYTES: usize = size_of::<usize>();

/// Returns the aggregate, which works only in a grouping that has keys.
pub fn count_distinct_texts() -> Arc<AggregateUDF> {
    Arc::new(CountDistinctTexts(Signature::any(1, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountDistinctTexts(Signature);

fn item() -> FieldRef {
    Field::new_list_field(DataType::LargeBinary, true).into()
}

impl AggregateUDFImpl for CountDistinctTexts {
    fn name(&self) -> &str {
        "count_distinct_texts"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn is_nullable(&self) -> bool {
        false
    }

    fn state_fields(&self, asked: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format_state_name(asked.name, "texts"), DataType::List(item()), true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        bail!(Internal, "{} needs groups", self.name())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Pairs::default()))
    }
}

#[derive(Default)]
struct Pairs {
    /// Each entry is a group's number followed by a text. The numbers count the groups that were handed out too.
    seen: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    bytes: usize,
    /// The distinct count of each group that has not been handed out.
    counts: Vec<i64>,
    handed_out: usize,
    key: Vec<u8>,
}

fn group_of(pair: &[u8]) -> usize {
    usize::from_be_bytes(std::array::from_fn(|byte| pair[byte]))
}

/// Returns the texts that are not NULL and pass the filter, each with its row number.
fn counted<'a>(
    values: &'a ArrayRef,
    filter: Option<&'a BooleanArray>,
) -> impl Iterator<Item = (usize, &'a [u8])> {
    let passes = move |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    let texts = values.as_string_view().iter().enumerate();
    texts.filter_map(move |(row, text)| Some((row, text.filter(|_| passes(row))?.as_bytes())))
}

fn lists<'a>(
    lengths: impl IntoIterator<Item = usize>,
    texts: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<ArrayRef>> {
    let texts = Arc::new(LargeBinaryArray::from_iter_values(Vec::from_iter(texts)));
    Ok(vec![Arc::new(ListArray::try_new(item(), OffsetBuffer::from_lengths(lengths), texts, None)?)])
}

impl Pairs {
    fn add(&mut self, group: usize, text: &[u8]) {
        self.key.clear();
        self.key.extend((self.handed_out + group).to_be_bytes());
        self.key.extend_from_slice(text);
        if !self.seen.contains(&self.key[..]) {
            self.seen.insert(self.key[..].into());
            self.bytes += self.key.len();
            self.counts[group] += 1;
        }
    }

    /// Removes the groups to emit, and returns their counts and their pairs.
    fn take(&mut self, groups: EmitTo) -> (Vec<i64>, Vec<Box<[u8]>>) {
        let counts = groups.take_needed(&mut self.counts);
        self.handed_out += counts.len();
        let pairs = Vec::from_iter(self.seen.extract_if(|pair| group_of(pair) < self.handed_out));
        self.seen.shrink_to(2 * self.seen.len());
        self.bytes -= pairs.iter().map(|pair| pair.len()).sum::<usize>();
        (counts, pairs)
    }
}

impl GroupsAccumulator for Pairs {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.counts.resize(total, 0);
        counted(&cast(&values[0], &DataType::Utf8View)?, filter)
            .for_each(|(row, text)| self.add(groups[row], text));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.counts.resize(total, 0);
        let lists = states[0].as_list::<i32>();
        let texts = lists.values().as_binary::<i64>();
        for (group, ends) in groups.iter().zip(lists.value_offsets().windows(2)) {
            (ends[0]..ends[1]).for_each(|place| self.add(*group, texts.value(place as usize)));
        }
        Ok(())
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(self.take(groups).0)))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let (counts, mut pairs) = self.take(groups);
        pairs.sort_by_cached_key(|pair| group_of(pair));
        lists(counts.into_iter().map(|count| count as usize), pairs.iter().map(|pair| &pair[GROUP_BYTES..]))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let texts = cast(&values[0], &DataType::Utf8View)?;
        let mut lengths = vec![0; values[0].len()];
        counted(&texts, filter).for_each(|(row, _)| lengths[row] = 1);
        lists(lengths, counted(&texts, filter).map(|(_, text)| text))
    }

    /// The texts count twice, since handing them out makes a second copy.
    fn size(&self) -> usize {
        2 * (self.bytes + self.seen.capacity() * size_of::<Box<[u8]>>()) + size_of_val(&self.counts[..])
    }
}
