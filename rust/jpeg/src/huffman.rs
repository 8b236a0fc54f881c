//! From bits to a block's coefficients. Most of a decode is spent here.
//!
//! Each lookup has to wait for the one before it, so one lookup takes two symbols where it can.

#![expect(clippy::cast_possible_truncation, reason = "a code has at most 16 bits, and a value 11")]

use crate::Declined::Odd;
use crate::{Result, require};

/// How far a reader may look past the bits that it has used, in bytes.
pub(crate) const READ_AHEAD: usize = 16;

const LOOKUP_BITS: u32 = 10;
const LOOKUPS: usize = 1 << LOOKUP_BITS;
const COEFFICIENTS: usize = 64;

/// The step of the symbol that ends a block. No run of zeros is as long.
const END_OF_BLOCK: u8 = 128;

/// A Huffman code, as a file defines it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Code {
    is_dc: bool,
    /// How many symbols have 1 bit, 2 bits, and so on.
    counts: [u8; 16],
    symbols: Vec<u8>,
}

impl Code {
    /// Returns the rest of the segment too. It refuses the codes that libjpeg does.
    pub fn parse(bytes: &[u8], is_dc: bool) -> Result<(Self, &[u8])> {
        let (&counts, rest) = bytes.split_first_chunk::<16>().ok_or(Odd)?;
        let total = counts.iter().copied().map(usize::from).sum();
        let (symbols, rest) = rest.split_at_checked(total).ok_or(Odd)?;
        let code = Self { is_dc, counts, symbols: symbols.to_vec() };
        require(total <= 256 && code.limits()[15] < 1 << 16, Odd)?;
        require(!is_dc || symbols.iter().all(|&size| size <= 15), Odd)?;
        Ok((code, rest))
    }

    /// For each length, the first 16 bits that start with no code word of that length or less.
    fn limits(&self) -> [u32; 16] {
        let mut limit = 0;
        std::array::from_fn(|at| {
            limit += u32::from(self.counts[at]) << (15 - at);
            limit
        })
    }

    /// The entry for one symbol. None if a baseline file has no use for it.
    fn entry(&self, symbol: u8, code_bits: u8) -> Option<Entry> {
        let (step, size) = match (symbol >> 4, symbol & 15) {
            (0, size @ ..=11) if self.is_dc => (1, size),
            (0, 0) => (END_OF_BLOCK, 0),
            (run, size @ 1..=10) | (run @ 15, size @ 0) => (run + 1, size),
            _ => return None,
        };
        Some(Entry::single(code_bits + size, step, size))
    }
}

/// What the next bits hold: a symbol and its value, perhaps after a short *lead* symbol.
///
/// As a struct, its fields would be loaded one by one, and take a register each.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    /// Its step ends the loop over a block, which then needs no other test.
    const UNKNOWN: Self = Self::single(0, u8::MAX, 0);

    /// The value has the last `size` of the `bits`.
    const fn single(bits: u8, step: u8, size: u8) -> Self {
        Self(bits as u64 | ((step as u64) << 8) | (((1 << size) - 1) << 48))
    }

    fn after(self, lead: Self, lead_value: i16) -> Self {
        let [bits, step, ..] = lead.0.to_le_bytes();
        let [low, high] = lead_value.to_le_bytes();
        Self(self.0 + u64::from_le_bytes([bits, step, step - 1, bits, low, high, 0, 0]))
    }

    /// Of both symbols and their values. It is 0 if they are unknown.
    #[inline(always)]
    fn bits(self) -> u8 {
        self.0 as u8
    }

    /// How many coefficients both stand for.
    #[inline(always)]
    fn step(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    /// The zeros before the lead's value.
    #[inline(always)]
    fn lead_run(self) -> usize {
        usize::from((self.0 >> 16) as u8)
    }

    /// 0 if there is no lead.
    #[inline(always)]
    fn lead_bits(self) -> u8 {
        (self.0 >> 24) as u8
    }

    #[inline(always)]
    fn lead_value(self) -> i16 {
        (self.0 >> 32) as i16
    }

    /// The second value, from bits that start with the entry.
    #[inline(always)]
    fn value(self, bits: u64) -> i16 {
        let mask = (self.0 >> 48) as i32;
        let stored = bits.rotate_left(self.bits().into()) as i32 & mask;
        // A value whose first bit is 0 is negative. A branch would be mispredicted half the time.
        (stored - (mask & ((2 * stored - mask) >> 31))) as i16
    }
}

/// A code in the form for decoding.
pub(crate) struct Table {
    pub code: Code,
    limits: [u32; 16],
    entries: [Entry; LOOKUPS],
}

impl Table {
    pub fn new(code: &Code) -> Self {
        let (mut entries, mut code_bits) = ([Entry::UNKNOWN; LOOKUPS], [u8::MAX; LOOKUPS]);
        let lengths = (1..).zip(code.counts).flat_map(|(n, count)| (0..count).map(move |_| n));
        let mut start = 0;
        for (length, &symbol) in lengths.take_while(|&n| n <= LOOKUP_BITS as u8).zip(&code.symbols)
        {
            let span = start..start + (LOOKUPS >> length);
            start = span.end;
            if let Some(entry) = code.entry(symbol, length) {
                entries[span.clone()].fill(entry);
                code_bits[span].fill(length);
            }
        }
        if !code.is_dc {
            entries = std::array::from_fn(|at| paired(at, &entries, &code_bits));
        }
        Self { code: code.clone(), limits: code.limits(), entries }
    }

    #[inline(always)]
    fn look_up(&self, bits: u64) -> Entry {
        self.entries[(bits >> (64 - LOOKUP_BITS)) as usize]
    }

    /// For a code word that is too long for a lookup.
    #[cold]
    fn search(&self, bits: u64) -> Result<Entry> {
        let (word, mut first_word, mut first_symbol) = ((bits >> 48) as u32, 0, 0);
        for (length, (&limit, count)) in (1..).zip(self.limits.iter().zip(self.code.counts)) {
            if word < limit {
                let at = first_symbol + ((word - first_word) >> (16 - length)) as usize;
                return self.code.entry(self.code.symbols[at], length).ok_or(Odd);
            }
            (first_word, first_symbol) = (limit, first_symbol + usize::from(count));
        }
        Err(Odd)
    }
}

/// The entry for the bits `at`, with a second symbol if they hold all of its code word.
fn paired(at: usize, singles: &[Entry; LOOKUPS], code_bits: &[u8; LOOKUPS]) -> Entry {
    let lead = singles[at];
    let rest = (at << lead.bits()) % LOOKUPS;
    if lead.step() >= END_OF_BLOCK.into()
        || lead.bits().saturating_add(code_bits[rest]) > LOOKUP_BITS as u8
    {
        return lead;
    }
    singles[rest].after(lead, lead.value((at as u64) << (64 - LOOKUP_BITS)))
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// The next bits, from the highest down. Between symbols there are enough for a lookup.
    bits: u64,
    count: u32,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Self { rest: bytes, bits: 0, count: 0 };
        reader.refill()?;
        Ok(reader)
    }

    pub fn unread_bits(&self) -> usize {
        8 * self.rest.len() + self.count as usize
    }

    /// Leaves at least 56 bits: enough for two entries of a table, and the lookup after them.
    #[inline(always)]
    fn refill(&mut self) -> Result<()> {
        self.bits |= u64::from_be_bytes(*self.rest.first_chunk().ok_or(Odd)?) >> self.count;
        self.rest = &self.rest[(!self.count as usize >> 3) & 7..];
        self.count |= 0b11_1000;
        Ok(())
    }

    #[inline(always)]
    fn consume(&mut self, bits: u8) {
        self.bits <<= bits;
        self.count -= u32::from(bits);
    }

    #[inline(always)]
    fn take(&mut self, entry: Entry) -> i16 {
        let value = entry.value(self.bits);
        self.consume(entry.bits());
        value
    }

    /// How the next block's DC coefficient differs from the one before.
    #[inline(always)]
    pub fn dc_difference(&mut self, table: &Table) -> Result<i16> {
        let entry = table.look_up(self.bits);
        self.refill()?;
        Ok(self.take(if entry.bits() == 0 { table.search(self.bits)? } else { entry }))
    }

    /// Calls `store` with the zigzag place of each AC coefficient that is not 0, and of some others.
    #[inline(always)]
    pub fn read_ac(&mut self, table: &Table, mut store: impl FnMut(usize, i16)) -> Result<()> {
        let mut place = 1;
        loop {
            let mut entry = table.look_up(self.bits);
            self.refill()?;
            if self.take_inner(entry, &mut place, &mut store) {
                entry = table.look_up(self.bits);
                if self.take_inner(entry, &mut place, &mut store) {
                    continue;
                }
            }
            if entry.bits() == 0 {
                self.refill()?;
                entry = table.search(self.bits)?;
                if self.take_inner(entry, &mut place, &mut store) {
                    continue;
                }
            }
            return self.take_last(entry, place, &mut store);
        }
    }

    /// False, having done nothing, if the entry reaches the end of the block.
    #[inline(always)]
    fn take_inner(
        &mut self,
        entry: Entry,
        place: &mut usize,
        store: &mut impl FnMut(usize, i16),
    ) -> bool {
        let next = *place + entry.step();
        if next >= COEFFICIENTS {
            return false;
        }
        store(*place + entry.lead_run(), entry.lead_value());
        store(next - 1, self.take(entry));
        *place = next;
        true
    }

    #[inline(always)]
    fn take_last(
        &mut self,
        entry: Entry,
        place: usize,
        store: &mut impl FnMut(usize, i16),
    ) -> Result<()> {
        let (lead_place, last) = (place + entry.lead_run(), COEFFICIENTS - 1);
        store(lead_place, entry.lead_value());
        if lead_place < last && entry.step() >= END_OF_BLOCK.into() {
            self.consume(entry.bits());
            return Ok(());
        }
        self.take_unusual_last(entry, place, store)
    }

    /// For a block that runs to its last coefficient, or nearly.
    #[inline(always)]
    fn take_unusual_last(
        &mut self,
        entry: Entry,
        place: usize,
        store: &mut impl FnMut(usize, i16),
    ) -> Result<()> {
        std::hint::cold_path();
        require(place + entry.lead_run() < COEFFICIENTS, Odd)?;
        if place + entry.lead_run() == COEFFICIENTS - 1 && entry.lead_bits() != 0 {
            self.consume(entry.lead_bits()); // What follows belongs to the next block.
        } else if entry.step() >= END_OF_BLOCK.into() {
            self.consume(entry.bits());
        } else {
            require(place + entry.step() == COEFFICIENTS, Odd)?;
            store(COEFFICIENTS - 1, self.take(entry));
        }
        Ok(())
    }
}
