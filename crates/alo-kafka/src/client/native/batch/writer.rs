//! Writes batches, for tests.

use std::io::Write;

use bytes::BufMut;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    FramedSnappy,
    Lz4,
    #[cfg(feature = "zstd")]
    Zstd,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) first: i64,
    pub(crate) end: i64,
    pub(crate) epoch: i32,
    pub(crate) codec: Codec,
    pub(crate) appended_at: Option<i64>,
    /// That of a transaction.
    pub(crate) producer: Option<i64>,
    pub(crate) is_marker: bool,
    pub(crate) entries: Vec<Entry>,
}

impl Entry {
    pub(crate) fn at(offset: i64) -> Self {
        Self {
            offset,
            payload: Some(offset.to_string().into()),
            ..Self::default()
        }
    }
}

impl Batch {
    /// With a record at each offset.
    pub(crate) fn of(offsets: std::ops::Range<i64>, epoch: i32) -> Self {
        Self {
            first: offsets.start,
            end: offsets.end,
            epoch,
            entries: offsets.map(Entry::at).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.around(self.entries.len(), &self.records())
    }

    pub(crate) fn records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for entry in &self.entries {
            let mut record = vec![0];
            put_varint(&mut record, entry.timestamp);
            put_varint(&mut record, entry.offset - self.first);
            put_nullable(&mut record, entry.key.as_deref());
            put_nullable(&mut record, entry.payload.as_deref());
            put_varint(&mut record, entry.headers.len() as i64);
            for (name, value) in &entry.headers {
                put_nullable(&mut record, Some(name.as_bytes()));
                put_nullable(&mut record, value.as_deref());
            }
            put_nullable(&mut records, Some(&record));
        }
        records
    }

    /// The batch with other records than its own.
    pub(crate) fn around(&self, count: usize, records: &[u8]) -> Vec<u8> {
        let (codec, packed) = self.codec.pack(records);
        let flags = [
            self.appended_at.is_some(),
            self.producer.is_some(),
            self.is_marker,
        ];
        let flags = flags.iter().zip(3..).map(|(set, at)| i16::from(*set) << at);
        let mut batch = Vec::new();
        batch.put_i64(self.first);
        batch.put_i32(49 + packed.len() as i32);
        batch.put_i32(self.epoch);
        batch.put_u8(2);
        batch.put_u32(0);
        batch.put_i16(codec | flags.sum::<i16>());
        batch.put_i32((self.end - self.first - 1) as i32);
        batch.put_i64(0);
        batch.put_i64(self.appended_at.unwrap_or(0));
        batch.put_i64(self.producer.unwrap_or(-1));
        batch.put_bytes(0xff, 6);
        batch.put_i32(count as i32);
        batch.put_slice(&packed);
        let crc = crc_fast::crc32_iscsi(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
        batch
    }
}

impl Codec {
    pub(crate) const ALL: &[Self] = &[
        Self::None,
        Self::Gzip,
        Self::Snappy,
        Self::FramedSnappy,
        Self::Lz4,
        #[cfg(feature = "zstd")]
        Self::Zstd,
    ];

    fn pack(self, plain: &[u8]) -> (i16, Vec<u8>) {
        let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        match self {
            Self::None => (0, plain.to_vec()),
            Self::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
                gzip.write_all(plain).unwrap();
                (1, gzip.finish().unwrap())
            }
            Self::Snappy => (2, snappy(plain)),
            Self::FramedSnappy => {
                let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in plain.chunks(32 << 10).map(snappy) {
                    framed.put_u32(block.len() as u32);
                    framed.put_slice(&block);
                }
                (2, framed)
            }
            Self::Lz4 => {
                let mut lz4 = lz4_flex::frame::FrameEncoder::new(vec![]);
                lz4.write_all(plain).unwrap();
                (3, lz4.finish().unwrap())
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => (4, zstd::encode_all(plain, 1).unwrap()),
        }
    }
}

pub(crate) fn put_varint(into: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while rest >= 0x80 {
        into.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    into.push(rest as u8);
}

fn put_nullable(into: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(into, bytes.map_or(-1, |bytes| bytes.len() as i64));
    into.extend(bytes.unwrap_or_default());
}
