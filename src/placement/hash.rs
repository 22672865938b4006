//! twemproxy's twelve key hashes. Several differ from the algorithms that they are named after.

use md5::{Digest, Md5};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Hash {
    OneAtATime,
    Md5,
    Crc16,
    Crc32,
    Crc32a,
    Fnv1_64,
    #[default]
    Fnv1a64,
    Fnv1_32,
    Fnv1a32,
    Hsieh,
    Murmur,
    Jenkins,
}

impl Hash {
    pub const ALL: [Self; 12] = [
        Self::OneAtATime,
        Self::Md5,
        Self::Crc16,
        Self::Crc32,
        Self::Crc32a,
        Self::Fnv1_64,
        Self::Fnv1a64,
        Self::Fnv1_32,
        Self::Fnv1a32,
        Self::Hsieh,
        Self::Murmur,
        Self::Jenkins,
    ];

    /// As written in the settings file.
    pub fn name(self) -> &'static str {
        match self {
            Self::OneAtATime => "one_at_a_time",
            Self::Md5 => "md5",
            Self::Crc16 => "crc16",
            Self::Crc32 => "crc32",
            Self::Crc32a => "crc32a",
            Self::Fnv1_64 => "fnv1_64",
            Self::Fnv1a64 => "fnv1a_64",
            Self::Fnv1_32 => "fnv1_32",
            Self::Fnv1a32 => "fnv1a_32",
            Self::Hsieh => "hsieh",
            Self::Murmur => "murmur",
            Self::Jenkins => "jenkins",
        }
    }

    pub(super) fn of(self, key: &[u8]) -> u32 {
        match self {
            _ if key.is_empty() => 0,
            Self::OneAtATime => one_at_a_time(key),
            Self::Md5 => little_endian(&Md5::digest(key)[..4]),
            Self::Crc16 => crc16(key),
            Self::Crc32 => (crc32fast::hash(key) >> 16) & 0x7fff,
            Self::Crc32a => crc32fast::hash(key),
            Self::Fnv1_64 => FNV_64.multiply_then_xor(key),
            Self::Fnv1a64 => FNV_64.xor_then_multiply(key),
            Self::Fnv1_32 => FNV_32.multiply_then_xor(key),
            Self::Fnv1a32 => FNV_32.xor_then_multiply(key),
            Self::Hsieh => hsieh(key),
            Self::Murmur => murmur2::murmur2(key, 0xdead_beef_u32.wrapping_mul(key.len() as u32)),
            Self::Jenkins => lookup3(key),
        }
    }
}

/// A byte as C's `char` widens it on x86.
fn signed(byte: u8) -> u32 {
    byte as i8 as u32
}

/// Up to four bytes; missing ones are zero.
fn little_endian(bytes: &[u8]) -> u32 {
    let high_first = bytes.iter().rev();
    high_first.fold(0, |word, &byte| (word << 8) | u32::from(byte))
}

fn one_at_a_time(key: &[u8]) -> u32 {
    let mut hash = 0u32;
    for &byte in key {
        hash = hash.wrapping_add(signed(byte));
        hash = hash.wrapping_add(hash << 10);
        hash ^= hash >> 6;
    }
    hash = hash.wrapping_add(hash << 3);
    hash ^= hash >> 11;
    hash.wrapping_add(hash << 15)
}

const XMODEM_TABLE: [u16; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        let mut remainder = (byte as u16) << 8;
        let mut bit = 0;
        while bit < 8 {
            remainder = (remainder << 1) ^ ((remainder >> 15) * 0x1021);
            bit += 1;
        }
        table[byte] = remainder;
        byte += 1;
    }
    table
};

/// XMODEM's CRC, but the state is never cut to 16 bits.
fn crc16(key: &[u8]) -> u32 {
    key.iter().fold(0, |state: u32, &byte| {
        (state << 8) ^ u32::from(XMODEM_TABLE[usize::from((state >> 8) as u8 ^ byte)])
    })
}

struct Fnv {
    basis: u32,
    prime: u32,
}

/// The low halves of the 64-bit constants: twemproxy keeps only 32 bits.
const FNV_64: Fnv = Fnv {
    basis: 0x8422_2325,
    prime: 0x1b3,
};
const FNV_32: Fnv = Fnv {
    basis: 0x811c_9dc5,
    prime: 0x0100_0193,
};

impl Fnv {
    fn multiply_then_xor(&self, key: &[u8]) -> u32 {
        let step = |hash: u32, &byte| hash.wrapping_mul(self.prime) ^ signed(byte);
        key.iter().fold(self.basis, step)
    }

    fn xor_then_multiply(&self, key: &[u8]) -> u32 {
        let step = |hash: u32, &byte| (hash ^ signed(byte)).wrapping_mul(self.prime);
        key.iter().fold(self.basis, step)
    }
}

/// Paul Hsieh's SuperFastHash, starting from 0 and not from the length.
fn hsieh(key: &[u8]) -> u32 {
    let absorb = |hash: u32, low: &[u8], shift: u32, high: u32, fold: u32| {
        let sum = hash.wrapping_add(little_endian(low));
        let mixed = sum ^ (sum << shift) ^ high;
        mixed.wrapping_add(mixed >> fold)
    };
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0, |hash, word| {
        absorb(hash, &word[..2], 16, little_endian(&word[2..]) << 11, 11)
    });
    hash = match tail.len() {
        3 => absorb(hash, &tail[..2], 16, signed(tail[2]) << 18, 11),
        2 => absorb(hash, tail, 11, 0, 17),
        1 => absorb(hash, tail, 10, 0, 1),
        _ => hash,
    };
    for (left, right) in [(3, 5), (4, 17), (25, 6)] {
        hash ^= hash << left;
        hash = hash.wrapping_add(hash >> right);
    }
    hash
}

/// Bob Jenkins's lookup3 (`hashlittle`), with the initial value 13.
fn lookup3(key: &[u8]) -> u32 {
    const BLOCK_BYTES: usize = 12;
    let mut state = [(0xdead_beef_u32 + 13).wrapping_add(key.len() as u32); 3];
    for (n, block) in key.chunks(BLOCK_BYTES).enumerate() {
        if n > 0 {
            lookup3_mix(&mut state);
        }
        for (word, bytes) in state.iter_mut().zip(block.chunks(4)) {
            *word = word.wrapping_add(little_endian(bytes));
        }
    }
    for (round, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, previous) = ((round + 2) % 3, state[(round + 1) % 3]);
        state[this] = (state[this] ^ previous).wrapping_sub(previous.rotate_left(bits));
    }
    state[2]
}

fn lookup3_mix(state: &mut [u32; 3]) {
    for (round, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [this, next, previous] = [round % 3, (round + 1) % 3, (round + 2) % 3];
        state[this] = state[this].wrapping_sub(state[previous]) ^ state[previous].rotate_left(bits);
        state[previous] = state[previous].wrapping_add(state[next]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/twemproxy` holds the same functions against the real twemproxy.
    #[test]
    fn each_hash_gives_twemproxys_values() {
        let expected: [[u32; 3]; 12] = [
            [0xca2e9442, 0xc66b58c5, 0xb382e127],
            [0xb975c10c, 0x94e7f925, 0x267d187a],
            [0x00007c87, 0x869031c3, 0xb92f6eda],
            [0x000068b7, 0x00004bf4, 0x0000523b],
            [0xe8b7be43, 0xcbf43926, 0x523bf907],
            [0x8601b7be, 0x2bf916d6, 0x5381620c],
            [0x8601ec8c, 0x23c6cdfc, 0x1607e636],
            [0x050c5d7e, 0x24148816, 0x1eddc40c],
            [0xe40c292c, 0xbb86b11c, 0x1abb9956],
            [0x93642e87, 0xe4fc1670, 0xf8ed33ac],
            [0x4b41757c, 0xb7760690, 0x6642986b],
            [0xe0a38690, 0x19777af6, 0x6fb51a2c],
        ];
        for (hash, values) in Hash::ALL.into_iter().zip(expected) {
            let found = ["a", "123456789", "é日本x€ü"].map(|key| hash.of(key.as_bytes()));
            assert_eq!(found, values, "{}", hash.name());
            assert_eq!(hash.of(b""), 0, "{}", hash.name());
        }
    }
}
