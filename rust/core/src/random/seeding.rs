//! The states in which NumPy and Python put their Mersenne Twisters for a seed.

#![expect(clippy::cast_possible_truncation, reason = "a key is split, and positions are small")]

/// The words of a state.
pub const WORDS: usize = 624;

const fn spread(last: u32, factor: u32) -> u32 {
    (last ^ (last >> 30)).wrapping_mul(factor)
}

const fn following(last: u32, at: usize) -> u32 {
    spread(last, 1_812_433_253).wrapping_add(at as u32)
}

/// The standard seeding from one word.
#[must_use]
pub const fn from_word(seed: u32) -> [u32; WORDS] {
    let (mut words, mut at) = ([seed; WORDS], 1);
    while at < WORDS {
        words[at] = following(words[at - 1], at);
        at += 1;
    }
    words
}

/// `np.random.seed(seed)` and `random.seed(key)`, which stirs the key into a fixed state twice.
///
/// Each word waits for the one before, so the first costs no time beside the second.
#[must_use]
pub fn from_word_and_key(seed: u32, key: u64) -> ([u32; WORDS], [u32; WORDS]) {
    const START: [u32; WORDS] = from_word(19_650_218);
    let (low, high) = (key as u32, (key >> 32) as u32);
    let addends = [if high == 0 { low } else { high.wrapping_add(1) }, low];
    let (mut plain, mut last_plain, mut stirred, mut last) = ([seed; WORDS], seed, START, START[0]);
    let mut stir = |at: usize, factor: u32, addend: u32| {
        last = (stirred[at] ^ spread(last, factor)).wrapping_add(addend);
        stirred[at] = last;
    };
    for (at, word) in plain.iter_mut().enumerate().skip(1) {
        stir(at, 1_664_525, addends[at % 2]);
        last_plain = following(last_plain, at);
        *word = last_plain;
    }
    stir(1, 1_664_525, addends[0]);
    (2..WORDS).for_each(|at| stir(at, 1_566_083_941, (at as u32).wrapping_neg()));
    stir(1, 1_566_083_941, u32::MAX);
    stirred[0] = 1 << 31;
    (plain, stirred)
}
