//! Writes the MessagePack values that the scripts read.

use super::token::Key;

/// Writing to memory cannot fail.
#[derive(Debug, Default)]
pub struct Packer(pub Vec<u8>);

impl Packer {
    /// As a string, since Redis's decoder is older than the binary type.
    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.pieces(&[text.as_ref()])
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        let _ = rmp::encode::write_uint(&mut self.0, number);
        self
    }

    /// For a number that the script only passes on to a command.
    pub fn digits(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    pub fn keys(&mut self, keys: &[Key]) -> &mut Self {
        let _ = rmp::encode::write_array_len(&mut self.0, keys.len() as u32);
        keys.iter()
            .fold(self, |packer, key| packer.text(key.bytes()))
    }

    pub fn fence(&mut self, fence: u64) -> &mut Self {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(fence).as_bytes();
        self.pieces(&[[b'0'; 16].get(digits.len()..).unwrap_or_default(), digits])
    }

    pub fn pieces(&mut self, pieces: &[&[u8]]) -> &mut Self {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        let _ = rmp::encode::write_str_len(&mut self.0, length as u32);
        pieces
            .iter()
            .for_each(|piece| self.0.extend_from_slice(piece));
        self
    }
}
