use super::{BLOCK, IndexStream, PART, PREFETCH_AHEAD};
use crate::cpu::{prefetch, vectorised};
use crate::memory::to_overwrite;
use crate::random::KeyedWords;
use crate::{Interrupt, Result, Threads, Weights};

/// The mass of one cell. Masses are integers, so that pairing them adds no rounding.
const FULL: u64 = 1 << 32;
const PURPOSE: &str = "an alias table";

/// Walker's alias table, built by Vose's method: linear time, then constant time a draw.
///
/// It keeps 8 bytes an item, and needs 4 more while it is built. Each weight is rounded down to a
/// multiple of 2^-32 of the mean weight, and the heaviest item takes what that leaves over.
#[derive(Debug)]
pub struct AliasTable {
    /// The item's own mass in the low half, and in the high half the alias that fills the rest.
    cells: Vec<u64>,
}

impl AliasTable {
    /// The table that draws each item in proportion to its weight.
    pub fn new(weights: Weights, threads: Threads, interrupt: &mut Interrupt) -> Result<Self> {
        weights.drawable()?;
        let mut cells = to_overwrite(weights.values().len(), PURPOSE)?;
        write_masses(weights, &mut cells, threads, interrupt)?;
        let mut items = to_overwrite(cells.len(), PURPOSE)?;
        let (light_count, heaviest) = split_by_mass(&cells, &mut items, interrupt)?;
        let (light, heavy) = items.split_at(light_count);
        pair_up(&mut cells, light, heavy, heaviest, interrupt)?;
        Ok(Self { cells })
    }

    /// The cell that `word` picks, and 32 more random bits to choose within it.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "the product is cut into its parts")]
    fn aim(&self, word: u64) -> (u32, u32) {
        let product = u128::from(word) * self.cells.len() as u128;
        ((product >> 64) as u32, (product >> 32) as u32)
    }

    #[inline]
    fn resolve(&self, (item, coin): (u32, u32)) -> usize {
        let cell = self.cells[item as usize];
        std::hint::select_unpredictable(u64::from(coin) < cell % FULL, item, (cell >> 32) as u32)
            as usize
    }
}

/// Scales the weights so that their mean is [`FULL`].
#[expect(clippy::cast_precision_loss, reason = "both values are at most 2^32")]
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "masses round down")]
fn write_masses(
    weights: Weights,
    masses: &mut [u64],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<()> {
    // Dividing by the largest first keeps the sum finite, whatever the weights' own scale.
    let (values, largest) = (weights.values(), weights.largest());
    let mut sums = to_overwrite::<f64>(values.len().div_ceil(BLOCK), PURPOSE)?;
    let parts = sums.chunks_mut(PART / BLOCK).zip(values.chunks(PART));
    threads.for_each(parts, values.len() / 4, interrupt, |(sums, values)| {
        for (sum, block) in sums.iter_mut().zip(values.chunks(BLOCK)) {
            *sum = sum_of_ratios(block, largest);
        }
        Ok(())
    })?;
    let scale = masses.len() as f64 * FULL as f64 / sums.iter().sum::<f64>();
    let parts = masses.chunks_mut(PART).zip(values.chunks(PART));
    threads.for_each(parts, values.len(), interrupt, |(masses, values)| {
        for (mass, weight) in masses.iter_mut().zip(values) {
            *mass = (weight / largest * scale) as u64;
        }
        Ok(())
    })
}

/// Sums in a fixed number of lanes, so that every processor rounds alike.
fn sum_of_ratios(weights: &[f64], largest: f64) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            let (groups, rest) = weights.as_chunks::<8>();
            let mut lanes = [0.0; 8];
            for group in groups {
                for (lane, weight) in lanes.iter_mut().zip(group) {
                    *lane += weight / largest;
                }
            }
            lanes.into_iter().chain(rest.iter().map(|weight| weight / largest)).sum()
        },
    )
}

/// Lists the items that are lighter than a cell from the front of `items`, and the others from its
/// back. Returns the number of light items, and the heaviest item.
fn split_by_mass(
    masses: &[u64],
    items: &mut [u32],
    interrupt: &mut Interrupt,
) -> Result<(usize, u32)> {
    let (mut front, mut back) = (0, items.len());
    let (mut heaviest, mut greatest_mass) = (0, 0);
    let mut item = 0;
    for block in masses.chunks(BLOCK) {
        for &mass in block {
            // Writing to both ends spares a branch that random weights make unpredictable.
            items[front] = item;
            items[back - 1] = item;
            front += usize::from(mass < FULL);
            back -= usize::from(mass >= FULL);
            if mass > greatest_mass {
                (heaviest, greatest_mass) = (item, mass);
            }
            item += 1;
        }
        interrupt.after(block.len())?;
    }
    Ok((front, heaviest))
}

/// Turns masses into cells: a heavy item fills light ones until it is light itself.
fn pair_up(
    cells: &mut [u64],
    light: &[u32],
    heavy: &[u32],
    heaviest: u32,
    interrupt: &mut Interrupt,
) -> Result<()> {
    let alias = |item: u32| u64::from(item) << 32;
    let mut light = light.iter();
    let mut spent_donor = None;
    for &donor in heavy.iter().rev() {
        let mut mass = cells[donor as usize];
        let mut taker = spent_donor.take();
        while mass >= FULL
            && let Some(item) = taker.take().or_else(|| light.next().copied())
        {
            mass -= FULL - cells[item as usize];
            cells[item as usize] |= alias(donor);
            interrupt.after(1)?;
        }
        if mass < FULL {
            (cells[donor as usize], spent_donor) = (mass, Some(donor));
        } else {
            cells[donor as usize] = alias(donor);
            interrupt.after(1)?;
        }
    }
    // Rounding leaves some cells short. Filling one with its own item could draw a zero weight.
    for item in light.copied().chain(spent_donor) {
        cells[item as usize] |= alias(heaviest);
        interrupt.after(1)?;
    }
    Ok(())
}

/// Draws with replacement from an [`AliasTable`]. Draw `i` depends on the key and `i` alone.
#[derive(Debug)]
pub struct AliasDraws {
    table: AliasTable,
    words: KeyedWords,
    position: usize,
    count: usize,
}

impl AliasDraws {
    /// The first `count` draws of `key`.
    pub fn new(table: AliasTable, count: usize, key: u64) -> Self {
        Self { table, words: KeyedWords::new(key), position: 0, count }
    }
}

impl IndexStream for AliasDraws {
    fn remaining(&self) -> usize {
        self.count - self.position
    }

    fn fill(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        for block in out.chunks_mut(BLOCK) {
            self.position += self.peek_every(1, block);
            interrupt.after(block.len())?;
        }
        Ok(())
    }

    fn peek_every(&self, step: usize, out: &mut [usize]) -> usize {
        let (table, words) = (&self.table, self.words);
        let count = out.len().min(BLOCK).min(self.remaining().div_ceil(step));
        for (index, taken) in out[..count].iter_mut().zip(0..) {
            let position = self.position + taken * step;
            // Hashing a word twice is cheaper than keeping it, and prefetches across calls.
            let (coming, _) =
                table.aim(words.at(position.wrapping_add(step.wrapping_mul(PREFETCH_AHEAD))));
            prefetch(table.cells.as_ptr().wrapping_add(coming as usize));
            *index = table.resolve(table.aim(words.at(position)));
        }
        count
    }

    fn skip(&mut self, count: usize, _: &mut Interrupt) -> Result<()> {
        self.position += count;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn weight() -> impl Strategy<Value = f64> {
        prop_oneof![
            Just(0.0),
            Just(0.1),
            0.0..1.0,
            (-320..308).prop_map(|exponent| 10f64.powi(exponent))
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        #[expect(clippy::cast_precision_loss)]
        fn cells_add_up_to_each_weights_share(values in prop::collection::vec(weight(), 1..80)) {
            let largest = values.iter().copied().fold(0.0, f64::max);
            prop_assume!(largest > 0.0);
            let interrupt = &mut Interrupt::never();
            let table = AliasTable::new(Weights::new(&values, interrupt)?, Threads::ONE, interrupt)?;

            let mut masses = vec![0; values.len()];
            for (item, cell) in table.cells.iter().enumerate() {
                masses[item] += cell % FULL;
                masses[(cell >> 32) as usize] += FULL - cell % FULL;
            }
            let total: f64 = values.iter().map(|value| value / largest).sum();
            for (mass, value) in masses.into_iter().zip(&values) {
                let share = mass as f64 / FULL as f64 / values.len() as f64;
                prop_assert!((share - value / largest / total).abs() <= 1.01 / FULL as f64);
                prop_assert!(*value > 0.0 || mass == 0);
            }
        }
    }
}
