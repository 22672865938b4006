//! Seeded chance. Each part of a run has dice of its own, so that removing one part, as shrinking
//! does, leaves the rolls of the others as they were.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub struct Dice(RefCell<SmallRng>);

impl Dice {
    pub fn new(seed: u64, part: &str, number: usize) -> Self {
        let mix = |state: u64, value: u64| (state ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let values = part.bytes().map(u64::from).chain([number as u64]);
        Self(RefCell::new(SmallRng::seed_from_u64(
            values.fold(mix(1, seed), |state, value| {
                mix(state.rotate_left(23), value)
            }),
        )))
    }

    pub fn between(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn up_to(&self, most: u64) -> u64 {
        self.between(0..=most)
    }

    pub fn index(&self, length: usize) -> usize {
        self.0.borrow_mut().random_range(0..length)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.0.borrow_mut().random_bool(probability)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    pub fn bytes(&self) -> [u8; 12] {
        self.0.borrow_mut().random()
    }
}
