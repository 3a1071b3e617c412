//! The zigzag integers of Avro, which a Protobuf frame uses too.

/// Takes a number off the front of `input`. `None` if it is cut short or is over 64 bits.
#[inline(always)]
pub(crate) fn read(input: &mut &[u8]) -> Option<i64> {
    let mut bits = 0u64;
    for (index, &byte) in input.iter().take(10).enumerate() {
        bits |= u64::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            let number = (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed();
            return (index < 9 || byte < 2).then_some(number);
        }
    }
    None
}

pub(crate) fn write(number: i64, output: &mut Vec<u8>) {
    let mut bits = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while bits >= 0x80 {
        output.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    output.push(bits as u8);
}

/// Writes a length or an index.
pub(crate) fn write_size(size: usize, output: &mut Vec<u8>) {
    write(size as i64, output);
}
