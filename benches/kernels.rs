//! Times each kernel alone, per item. `make bench` compares the whole product with its peers.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use croupier_core::gather::{Axis, GatherPlan, Host, NodeId, Request, Router, Rows};
use croupier_core::image::{self, Border, Filter, Op, PassOrder, Rect, Source, Table, View};
use croupier_core::random::{KeyedWords, Mt19937, SeededSource};
use croupier_core::stream::{
    self, AliasDraws, AliasTable, Budget, ClassBatches, IndexStream, Interleave, LazyShuffle,
    Ranges, Shard, TokenBatches, UniformDraws, WeightedOrder,
};
use croupier_core::{Bounds, ClassPools, Interrupt, Threads, Weights, stratify};

const N: usize = 10_000_000;
const BATCH: usize = 256;

fn never() -> Interrupt<'static> {
    Interrupt::never()
}

fn time<R>(criterion: &mut Criterion, name: &str, items: usize, mut work: impl FnMut() -> R) {
    let mut group = criterion.benchmark_group("kernel");
    group.throughput(Throughput::Elements(items as u64));
    group.bench_function(name, |bencher| bencher.iter(&mut work));
}

fn drain(stream: &mut dyn IndexStream, count: usize) {
    let mut block = [0; 1000];
    for _ in 0..count / block.len() {
        stream.fill(&mut block, &mut never()).unwrap();
        black_box(&block);
    }
}

fn shuffle(n: usize) -> Box<dyn IndexStream> {
    stream::shuffle(n, n, &mut SeededSource::new(0), &mut never()).unwrap()
}

fn shuffled_indices(n: usize) -> Vec<i64> {
    let mut indices = vec![0; n];
    shuffle(n).fill(bytemuck::cast_slice_mut(&mut indices), &mut never()).unwrap();
    indices
}

fn unweighted(criterion: &mut Criterion) {
    let mut words = Mt19937::from_seed(0);
    time(criterion, "skip words", N, || words.skip(N, &mut never()));
    time(criterion, "shuffle", N, || drain(&mut *shuffle(N), N));
    time(criterion, "uniform draws", N, || {
        drain(&mut UniformDraws::new(N, N, &mut SeededSource::new(0), &mut never()).unwrap(), N);
    });
    let ranks = NonZeroUsize::new(8).unwrap();
    time(criterion, "shard of a shuffle", N, || {
        drain(&mut Shard::new(shuffle(N), 3, ranks, N, &mut never()).unwrap(), N / ranks);
    });
}

fn weighted(criterion: &mut Criterion) {
    let values: Vec<f64> = (0..N).map(|item| KeyedWords::new(1).open_unit_at(item)).collect();
    let check = || Weights::new(&values, &mut never()).unwrap();
    time(criterion, "check weights", N, check);
    let weights = check();
    let build = || AliasTable::new(weights, Threads::ONE, &mut never()).unwrap();
    time(criterion, "alias build", N, build);
    let mut draws = AliasDraws::new(build(), 1 << 62, 2);
    time(criterion, "alias draws", N, || drain(&mut draws, N));
    time(criterion, "weighted order", N, || {
        drain(&mut WeightedOrder::new(weights, N, 2, Threads::ONE, &mut never()).unwrap(), N);
    });
}

fn own_samplers(criterion: &mut Criterion) {
    let number = |value| NonZeroUsize::new(value).unwrap();
    let random = |bound| {
        (0..N).map(move |item| u32::try_from(KeyedWords::new(1).below(item, bound)).unwrap())
    };
    let (classes, lengths): (Vec<_>, Vec<_>) = (random(1000).collect(), random(500).collect());
    let pools = || ClassPools::new(&classes, 1000, &mut never()).unwrap();
    let shares = Weights::new(&[1.0; 1000], &mut never()).unwrap();
    let budget = Budget { tokens: 4096, items: NonZeroUsize::MAX, multiple_of: number(1) };

    time(criterion, "lazy shuffle of 10^12", N, || {
        drain(&mut LazyShuffle::new(1_000_000_000_000, 2, &mut never()).unwrap(), N);
    });
    time(criterion, "class balance", N, || {
        drain(&mut Interleave::new(pools(), shares, N, 2).unwrap(), N);
    });
    time(criterion, "mixture", N, || {
        drain(
            &mut Interleave::new(Ranges::new(&[N / 1000; 1000]).unwrap(), shares, N, 2).unwrap(),
            N,
        );
    });
    time(criterion, "class batches", N, || {
        drain(
            &mut ClassBatches::new(pools(), number(32), number(4), N, 2, &mut never()).unwrap(),
            N,
        );
    });
    time(criterion, "token batches", N, || {
        drain(&mut TokenBatches::new(&lengths, budget, Some(2), &mut never()).unwrap(), N);
    });
    time(criterion, "stratify", N, || {
        stratify(pools(), &[N / 2 + 1, N / 4, N / 4 - 1], 2, &mut never())
    });
}

fn locate(criterion: &mut Criterion) {
    let indices = shuffled_indices(1_000_000);
    let bounds = Bounds::new(&(1..=1000).map(|child| child * 1000).collect::<Vec<_>>()).unwrap();
    let (mut children, mut positions) = (vec![0; indices.len()], vec![0; indices.len()]);
    time(criterion, "locate", indices.len(), || {
        bounds.locate_all(&indices, &mut children, &mut positions, &mut never())
    });
}

struct Unchanging;

impl Host for Unchanging {
    fn is_current(&mut self, _: NodeId) -> bool {
        true
    }

    fn has_child(&mut self, _: NodeId, _: usize) -> bool {
        true
    }

    fn look_up(&mut self, _: NodeId, _: &mut [Request]) -> bool {
        true
    }
}

#[expect(unsafe_code)]
fn gather(criterion: &mut Criterion) {
    for (rows, row_bytes, parts) in
        [(1_000_000, 8, 1), (1_000_000, 128, 1), (1_000_000, 128, 100), (50_000, 3072, 1)]
    {
        let (data, indices) = (vec![1u8; rows * row_bytes], shuffled_indices(rows));
        let mut plan = GatherPlan::default();
        let axis = Axis { len: rows / parts, stride: row_bytes.cast_signed() };
        let mut root = 0;
        for part in data.chunks(axis.len * row_bytes) {
            // SAFETY: the axis covers exactly `part`, which outlives the plan.
            root = plan
                .add_arrays(vec![unsafe { Rows::new(part.as_ptr(), &[axis], row_bytes) }.unwrap()]);
        }
        if parts > 1 {
            let ends: Vec<_> = (1..=parts).map(|part| part * axis.len).collect();
            root = plan.add_concat(&ends, (0..parts).map(Some).collect()).unwrap();
        }
        let (mut router, mut out) =
            (Router::default(), vec![MaybeUninit::new(0); BATCH * row_bytes]);
        time(criterion, &format!("gather {row_bytes}-byte rows from {parts}"), rows, || {
            for batch in indices.chunks_exact(BATCH) {
                assert!(router.route(&plan, root, batch, &mut Unchanging).unwrap());
                router.copy(&plan, 0, black_box(&mut out), Threads::ONE, &mut never()).unwrap();
            }
        });
    }
}

fn images(criterion: &mut Criterion) {
    let table = Table::new(vec![1; 3 * 256 * 4], 3, false).unwrap();
    let crop = |top, left, size| Op::Crop(Rect { top, left, size });
    let flip = Op::Flip { is_vertical: false };
    let pad = Op::Pad([4; 4], Border::Constant([0; 3]));
    let resize = |filter| [crop(20, 30, [280, 330]), Op::Resize([224, 224], filter), flip.clone()];
    for (name, size, ops, side) in [
        ("pad, crop and flip 32 pixels", [32, 32], [pad, crop(3, 5, [32, 32]), flip.clone()], 32),
        ("bilinear resized crop", [375, 500], resize(Filter::Bilinear), 224),
        ("bicubic resized crop", [375, 500], resize(Filter::Bicubic), 224),
    ] {
        let bytes = vec![7; size[0] * size[1] * 3];
        let sources = [Source::Pixels(&bytes, size)];
        let mut out = vec![MaybeUninit::new(0); 3 * side * side * 4];
        time(criterion, name, 1, || {
            let (order, out) = (PassOrder::HorizontalFirst, black_box(&mut out));
            let view = View { source: 0, ops: &ops, order, table: &table, out };
            image::render(&sources, &mut [view], Threads::ONE, &mut never()).unwrap();
        });
    }
}

criterion_group! {
    name = kernels;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    targets = unweighted, weighted, own_samplers, locate, gather, images
}
criterion_main!(kernels);
