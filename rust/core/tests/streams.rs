//! The contract of every stream, and the unweighted ones against their textbook forms.

use std::num::NonZeroUsize;

use croupier_core::random::{Mt19937, SeededSource};
use croupier_core::stream::{
    self, AliasDraws, AliasTable, Budget, Chain, ClassBatches, FewDraws, IndexStream, Interleave,
    LazyShuffle, Packer, Ranges, RotateRounds, Sequential, Shard, TokenBatches, UniformDraws,
    WeightedOrder,
};
use croupier_core::{ClassPools, Error, Interrupt, Pass, Threads, Weights};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn drain(mut stream: Box<dyn IndexStream>) -> Vec<usize> {
    let mut indices = vec![0; stream.remaining()];
    stream.fill(&mut indices, &mut Interrupt::never()).unwrap();
    assert_eq!(stream.remaining(), 0);
    indices
}

fn shuffle(n: usize, count: usize, seed: u32) -> Box<dyn IndexStream> {
    stream::shuffle(n, count, &mut SeededSource::new(seed), &mut Interrupt::never()).unwrap()
}

fn shard(
    whole: Box<dyn IndexStream>,
    rank: usize,
    ranks: usize,
    total: usize,
) -> Box<dyn IndexStream> {
    let ranks = NonZeroUsize::new(ranks).unwrap();
    Box::new(Shard::new(whole, rank, ranks, total, &mut Interrupt::never()).unwrap())
}

fn rotate_rounds(inner: Box<dyn IndexStream>, start: usize, ranks: usize) -> Box<dyn IndexStream> {
    let ranks = NonZeroUsize::new(ranks).unwrap();
    Box::new(RotateRounds::new(inner, start, ranks, &mut Interrupt::never()).unwrap())
}

fn every_stream(n: usize, seed: u32) -> Vec<Box<dyn IndexStream>> {
    let never = &mut Interrupt::never();
    let values: Vec<f64> = (1..).map(f64::from).take(n).collect();
    let weights = Weights::new(&values, never).unwrap();
    let (key, two) = (seed.into(), NonZeroUsize::new(2).unwrap());
    let classes: Vec<u32> = (0..3).cycle().take(n + 2).collect();
    let pools = || ClassPools::new(&classes, 3, &mut Interrupt::never()).unwrap();
    let shares = Weights::new(&[1.0, 2.0, 7.0], never).unwrap();
    let budget = Budget { tokens: 50, items: NonZeroUsize::MAX, multiple_of: two };
    vec![
        Box::new(Sequential::new(n)),
        Box::new(LazyShuffle::new(3 * n, key, never).unwrap()),
        Box::new(Interleave::new(pools(), shares, 9 * n, key).unwrap()),
        Box::new(
            Interleave::new(Ranges::new(&[1, n, 5 * n]).unwrap(), shares, 9 * n, key).unwrap(),
        ),
        Box::new(ClassBatches::new(pools(), two, two, 4 * n, key, never).unwrap()),
        Box::new(
            Packer::new(&classes, budget, never).unwrap().batches(0, Some(key), never).unwrap(),
        ),
        Box::new(TokenBatches::new(&classes, budget, Some(key), never).unwrap()),
        Box::new(FewDraws::new(weights, n / 16, key, never).unwrap().unwrap()),
        shuffle(n, 2 * n + 3, seed),
        shard(shuffle(n, n, seed), 1, 3, n + 7),
        rotate_rounds(shuffle(n, 2 * n, seed), n / 7, 2 + n % 40),
        Box::new(UniformDraws::new(n, n, &mut SeededSource::new(seed), never).unwrap()),
        Box::new(UniformDraws::new(n << 30, n, &mut SeededSource::new(seed), never).unwrap()),
        Box::new(AliasDraws::new(
            AliasTable::new(weights, Threads::ONE, never).unwrap(),
            n,
            seed.into(),
        )),
        Box::new(
            WeightedOrder::new(weights, n.div_ceil(2), seed.into(), Threads::ONE, never).unwrap(),
        ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn reading_in_pieces_and_skipping_change_no_index(
        n in 1..4000usize,
        seed: u32,
        steps in prop::collection::vec((prop_oneof![0..5usize, 0..2500usize], any::<bool>()), 1..12),
    ) {
        let never = &mut Interrupt::never();
        for (mut stream, whole) in every_stream(n, seed).into_iter().zip(every_stream(n, seed)) {
            let whole = drain(whole);
            for &(count, is_skip) in &steps {
                let (start, count) = (whole.len() - stream.remaining(), count.min(stream.remaining()));
                if is_skip {
                    stream.skip(count, never)?;
                } else {
                    let mut piece = vec![0; count];
                    stream.fill(&mut piece, never)?;
                    prop_assert_eq!(&piece[..], &whole[start..start + count]);
                }
                prop_assert_eq!(stream.remaining(), whole.len() - start - count);
            }
        }
    }

    #[test]
    fn shuffles_are_fisher_yates(n in prop_oneof![1..5usize, 1020..1030usize, 1..5000usize], seed: u32) {
        let (mut words, mut expected) = (Mt19937::from_seed(seed), Vec::new());
        for _ in 0..3 {
            let (mut order, mut draws): (Vec<_>, _) = ((0..n).collect(), vec![0; n - 1]);
            words.fill(&mut draws);
            for (i, draw) in draws.into_iter().enumerate() {
                order.swap(i, i + draw as usize % (n - i));
            }
            expected.extend(order);
        }
        prop_assert_eq!(drain(shuffle(n, 3 * n, seed)), expected);
    }

    #[test]
    fn a_shard_deals_round_robin_and_wraps(
        n in 1..5000usize,
        ranks in prop_oneof![1..9usize, 1020..1030usize],
        rank in 0..2000usize,
        total in 0..12_000usize,
    ) {
        let (whole, rank) = (drain(shuffle(n, n, 0)), rank % ranks);
        let expected: Vec<_> = (rank..total).step_by(ranks).map(|at| whole[at % n]).collect();
        prop_assert_eq!(drain(shard(shuffle(n, n, 0), rank, ranks, total)), expected);
    }

    #[test]
    fn each_complete_round_is_rotated_by_its_position(
        n in prop_oneof![0..50usize, 0..60_000usize],
        start in prop_oneof![0..50usize, 0..30_000usize],
        ranks in prop_oneof![1..9usize, 9..100usize, 1020..1030usize],
        rank in 0..2000usize,
    ) {
        let mut expected: Vec<_> = (0..n).collect();
        for round in expected[start.min(n)..].chunks_exact_mut(ranks) {
            let position = round[0];
            round.rotate_left(position / ranks / 16 % ranks);
        }
        let rotated = || rotate_rounds(Box::new(Sequential::new(n)), start, ranks);
        let first = start + rank % ranks;
        let share: Vec<_> = expected.iter().copied().skip(first).step_by(ranks).collect();
        prop_assert_eq!(drain(rotated()), expected);
        prop_assert_eq!(drain(shard(rotated(), first, ranks, n)), share);
    }

    #[test]
    fn a_shard_of_chained_streams_is_a_stride_of_their_indices(n in 1..2000usize, first in 0..9000usize, ranks in 1..1500usize) {
        let whole: Vec<_> = every_stream(n, 0).into_iter().flat_map(drain).collect();
        let mut streams = every_stream(n, 0).into_iter();
        let chain = Box::new(Chain::new(move || Ok(streams.next()), whole.len()));
        let expected: Vec<_> = whole.iter().copied().skip(first).step_by(ranks).collect();
        prop_assert_eq!(drain(shard(chain, first, ranks, whole.len())), expected);
    }
}

#[test]
fn a_pass_asks_for_a_stream_only_when_a_batch_needs_it() {
    let (mut pass, mut made) = (Pass::default(), 0);
    for (expected, streams_made) in [(&[0, 1][..], 1), (&[2, 0], 2), (&[1, 2], 2), (&[], 3)] {
        let next_stream = || {
            made += 1;
            Ok((made <= 2).then(|| Box::new(Sequential::new(3)) as _))
        };
        assert_eq!(pass.next_batch(2, next_stream, &mut Interrupt::never()).unwrap(), expected);
        assert_eq!(made, streams_made);
    }
}

#[test]
fn rotating_needs_memory_only_for_a_complete_round() {
    assert_eq!(drain(rotate_rounds(Box::new(Sequential::new(3)), 0, usize::MAX)), [0, 1, 2]);
    let (inner, ranks) = (Box::new(Sequential::new(1 << 60)), NonZeroUsize::new(1 << 59).unwrap());
    let huge = RotateRounds::new(inner, 0, ranks, &mut Interrupt::never());
    assert!(matches!(huge, Err(Error::OutOfMemory { .. })));
}

#[test]
fn rotated_rounds_are_skipped_without_being_read() {
    let mut stream = rotate_rounds(Box::new(Sequential::new(1 << 60)), 0, 2);
    stream.skip((1 << 60) - 3, &mut Interrupt::never()).unwrap();
    assert_eq!(drain(stream), [4, 1, 2].map(|from_end| (1 << 60) - from_end));
}

#[test]
fn a_shuffle_too_big_for_memory_is_an_error() {
    let huge = stream::shuffle(1 << 60, 1, &mut SeededSource::new(0), &mut Interrupt::never());
    assert!(matches!(huge, Err(Error::OutOfMemory { .. })));
}

#[test]
fn an_interrupt_stops_work_that_would_never_end() {
    let stop = || Err(Error::Caller("stop".into()));
    let skipped = shuffle(1000, 1 << 60, 0).skip(1 << 60, &mut Interrupt::polling(&stop));
    assert!(matches!(skipped, Err(Error::Caller(_))));
}
