//! Decodes Parquet's hybrid of runs and packed bits, in which pages hold their codes and their NULLs.
//!
//! Runs are often a dozen values long, so each is written in whole strides, into a buffer with room for the excess.

const STRIDE: usize = 16;
/// Eight packed numbers take at most 32 bytes, and each is read as a whole word.
const WINDOW: usize = 40;

enum Run<'a> {
    Repeated(u32),
    /// The bytes from the run's start, which may go on beyond its end.
    Packed(&'a [u8]),
}

/// Takes the next run, and also returns how many numbers it has.
#[inline(always)]
fn next_run<'a>(bytes: &mut &'a [u8], width: usize) -> Option<(Run<'a>, usize)> {
    let header = match bytes.split_first()? {
        (short @ ..0x80, rest) => {
            *bytes = rest;
            usize::from(*short)
        }
        _ => {
            let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
            bytes
                .split_off(..length)?
                .iter()
                .rev()
                .fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f))
        }
    };
    let (length, own) = (Some(header >> 1).filter(|length| *length > 0)?, *bytes);
    if header & 1 == 0 {
        let value = bytes
            .split_off(..width.div_ceil(8))?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u32::from(*byte));
        return Some((Run::Repeated(value), length));
    }
    *bytes = own.get(length * width..).unwrap_or_default();
    // Some writers leave out the padding of the last eight numbers.
    Some((Run::Packed(own), if own.len() < length * width { own.len() * 8 / width } else { length * 8 }))
}

#[inline(always)]
fn fill(numbers: &mut [u32], length: usize, value: u32) {
    numbers.as_chunks_mut::<STRIDE>().0[..length.div_ceil(STRIDE)].fill([value; STRIDE]);
}

/// Decodes numbers of `width` bits, until there are `most` or the bytes end. Returns `None` for an impossible width.
pub fn decode(bytes: &[u8], width: u8, most: usize) -> Option<Vec<u32>> {
    macro_rules! by_width {
        ($($width:literal)+) => { match width { $($width => Some(decode_as::<$width>(bytes, most)),)+ _ => None } };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
}

/// With the width as a constant, all positions and shifts are constants too.
#[inline(never)]
fn decode_as<const WIDTH: usize>(mut bytes: &[u8], most: usize) -> Vec<u32> {
    let eight = |window: &[u8; WINDOW]| -> [u32; 8] {
        std::array::from_fn(|place| {
            let word = window[place * WIDTH / 8..].first_chunk().expect("the window is long enough");
            (u64::from_le_bytes(*word) >> (place * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    let (mut numbers, mut count) = (vec![0; most + STRIDE], 0);
    while count < most
        && let Some((run, length)) = next_run(&mut bytes, WIDTH)
    {
        let length = length.min(most - count);
        match run {
            Run::Repeated(value) => fill(&mut numbers[count..], length, value),
            Run::Packed(packed) => {
                for (place, own) in
                    numbers[count..].as_chunks_mut::<8>().0[..length.div_ceil(8)].iter_mut().enumerate()
                {
                    let rest = &packed[place * WIDTH..];
                    *own = eight(rest.first_chunk().unwrap_or(&[0; WINDOW]));
                    if rest.len() < WINDOW {
                        *own = eight(&padded(rest));
                    }
                }
            }
        }
        count += length;
    }
    numbers.truncate(count);
    numbers
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; WINDOW] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
}

/// Whether the levels begin with a run of at least `rows` ones, as those of a page without NULL do.
pub fn has_only_ones(mut levels: &[u8], rows: usize) -> bool {
    matches!(next_run(&mut levels, 1), Some((Run::Repeated(1), length)) if length >= rows)
}

/// Gives the codes in turn to the rows whose level is 1, and `null_code` to the others. Also returns how many codes that
/// took. Returns `None` if there are too few codes or levels.
pub fn spread(
    mut codes: Vec<u32>,
    mut levels: &[u8],
    rows: usize,
    null_code: u32,
) -> Option<(Vec<u32>, usize)> {
    let given = codes.len();
    codes.resize(rows + STRIDE, 0);
    let (mut spread, mut row, mut used) = (vec![0; rows + STRIDE], 0, 0);
    while row < rows {
        let (run, length) = next_run(&mut levels, 1)?;
        let length = length.min(rows - row);
        match run {
            Run::Repeated(0) => fill(&mut spread[row..], length, null_code),
            Run::Repeated(1) => {
                let strides =
                    spread[row..].as_chunks_mut::<STRIDE>().0.iter_mut().zip(codes[used..].as_chunks().0);
                strides.take(length.div_ceil(STRIDE)).for_each(|(own, codes)| *own = *codes);
                used += length;
            }
            Run::Repeated(_) => return None,
            Run::Packed(bytes) => {
                for (first, byte) in (0..length).step_by(8).zip(bytes) {
                    let byte = usize::from(*byte) & ((1 << (length - first).min(8)) - 1);
                    let (own, next) =
                        (spread[row + first..].first_chunk_mut::<8>()?, codes[used..].first_chunk::<8>()?);
                    let mut taken = 0;
                    for (place, own) in own.iter_mut().enumerate() {
                        *own = std::hint::select_unpredictable(
                            byte >> place & 1 == 1,
                            next[taken & 7],
                            null_code,
                        );
                        taken += byte >> place & 1;
                    }
                    used += taken;
                }
            }
        }
        row += length;
    }
    spread.truncate(rows);
    (used <= given).then_some((spread, used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_numbers_are_decoded_between_two_runs() {
        let bytes = [0b100, 5, 0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010, 0b110, 1];
        assert_eq!(decode(&bytes, 3, 12).unwrap(), [5, 5, 0, 1, 2, 3, 4, 5, 6, 7, 1, 1]);
    }

    #[test]
    fn missing_bytes_give_fewer_numbers() {
        for (bytes, width, count) in
            [(&[0b11, 0xff][..], 3, 2), (&[0b100], 3, 0), (&[0], 1, 0), (&[0x80; 9], 1, 0)]
        {
            assert_eq!(decode(bytes, width, 8).unwrap().len(), count, "{bytes:?}");
        }
        assert_eq!(decode(&[16, 0], 33, 8), None);
    }

    #[test]
    fn codes_go_to_the_rows_that_are_not_null() {
        let levels = [0b100, 1, 0b10, 0, 0b11, 0b1111_0101];
        assert_eq!(spread(vec![1, 2, 3, 4, 5], &levels, 6, 9), Some((vec![1, 2, 9, 3, 9, 4], 4)));
        assert_eq!(spread(vec![1, 2, 3], &levels, 6, 9), None);
        assert_eq!(spread(vec![1; 20], &levels, 12, 9), None);
    }
}
