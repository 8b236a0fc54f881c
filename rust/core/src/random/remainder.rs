/// `word % modulus`, in a form that vectorises: no processor divides integers in vector lanes.
///
/// Every value below is an integer under 2^53 except the first quotient, so nothing else rounds.
/// `modulus` must be positive.
#[inline]
pub(crate) fn remainder(word: u32, modulus: u32) -> u32 {
    // Adding 2^52 rounds to an integer, and leaves that integer in the low bits.
    const TWO_TO_52: f64 = 4_503_599_627_370_496.0;
    let (word, modulus) = (f64::from(word), f64::from(modulus));
    let nearest_quotient = (word / modulus + TWO_TO_52) - TWO_TO_52;
    let signed = word - nearest_quotient * modulus;
    let remainder = if signed < 0.0 { signed + modulus } else { signed };
    #[expect(clippy::cast_possible_truncation, reason = "only the low bits are wanted")]
    let low_bits = (remainder + TWO_TO_52).to_bits() as u32;
    low_bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_the_integer_remainder_around_every_kind_of_boundary() {
        let moduli = (0..32)
            .flat_map(|bit| [(1 << bit) + 1, 1 << bit, u32::MAX >> bit, 214_748_363 >> (bit % 27)]);
        for modulus in moduli {
            let last_multiple = u32::MAX - u32::MAX % modulus;
            for anchor in [0, modulus / 2, modulus, last_multiple - modulus / 2, last_multiple] {
                for word in [anchor.wrapping_sub(1), anchor, anchor.wrapping_add(1)] {
                    assert_eq!(remainder(word, modulus), word % modulus, "{word} % {modulus}");
                }
            }
        }
    }
}
