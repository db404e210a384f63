//! Stands in for `src/key`: a key is a letter, and has the same buckets on every machine.

pub(crate) trait Key: Copy + Into<u64> {}

impl Key for char {}

pub(crate) fn hash<Seed>(key: &impl Key, _: &Seed) -> u64 {
    (*key).into().wrapping_mul(0xd6e8_feb8_6659_fd93)
}
