//! Locating and gathering, against element-by-element loops.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;

use croupier_core::gather::{Axis, GatherPlan, Host, NodeId, Request, Router, Rows};
use croupier_core::{Bounds, Interrupt, Place, Threads, locate_by_bisection};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every node but one is current, and every subset doubles its indices.
struct AllBut(NodeId);

impl Host for AllBut {
    fn is_current(&mut self, node: NodeId) -> bool {
        node != self.0
    }

    fn has_child(&mut self, _: NodeId, _: usize) -> bool {
        true
    }

    fn look_up(&mut self, _: NodeId, requests: &mut [Request]) -> bool {
        for request in requests {
            request.index *= 2;
        }
        true
    }
}

fn gather(plan: &GatherPlan, root: NodeId, indices: &[i64], stale: NodeId) -> Option<Vec<Vec<u8>>> {
    let mut router = Router::default();
    router.route(plan, root, indices, &mut AllBut(stale)).unwrap().then(|| {
        let copy = |(column, row_bytes): (usize, &usize)| {
            let mut out = vec![MaybeUninit::new(0); row_bytes * indices.len()];
            router.copy(plan, column, &mut out, Threads::ONE, &mut Interrupt::never()).unwrap();
            // SAFETY: every byte was initialised above.
            out.into_iter().map(|byte| unsafe { byte.assume_init() }).collect()
        };
        plan.columns(root).unwrap().iter().enumerate().map(copy).collect()
    })
}

fn byte_rows(bytes: &'static [u8]) -> Vec<Rows> {
    // SAFETY: the axis covers exactly the static bytes.
    vec![unsafe { Rows::new(bytes.as_ptr(), &[Axis { len: bytes.len(), stride: 1 }], 1) }.unwrap()]
}

#[test]
fn a_nested_tree_routes_each_index_and_checks_only_what_it_reaches() {
    let mut plan = GatherPlan::default();
    let [abc, defgh, upper] =
        [&b"abc"[..], b"defgh", b"ABCDEFGHIJK"].map(|bytes| plan.add_arrays(byte_rows(bytes)));
    let dfh = plan.add_subset(defgh).unwrap();
    let flat = plan.add_concat(&[3, 3, 8], vec![Some(abc), None, Some(defgh)]).unwrap();
    let nested = plan.add_concat(&[3, 11], vec![Some(dfh), Some(flat)]).unwrap();
    let root = plan.add_stack(vec![nested, upper]).unwrap();

    let none = NodeId::MAX;
    assert_eq!(gather(&plan, root, &[1, -1, 3, 2, 6], none).unwrap(), [b"fhahd", b"BKDCG"]);
    assert_eq!(gather(&plan, root, &[0, 11], none), None);
    assert_eq!(gather(&plan, root, &[0, 3], abc), None);
    assert_eq!(gather(&plan, root, &[0, 6], abc).unwrap(), [b"dd", b"AG"]);
}

fn offsets(axes: &[Axis]) -> Vec<isize> {
    axes.iter().fold(vec![0], |offsets, axis| {
        let steps =
            |offset| (0..axis.len).map(move |step| offset + step.cast_signed() * axis.stride);
        offsets.into_iter().flat_map(steps).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn rows_of_any_strides_are_copied_in_c_order(
        item_bytes in prop_oneof![1..18usize, 60..200usize],
        shape in prop::collection::vec((1..5usize, prop_oneof![3 => Just(1isize), 1 => -2..4isize]), 1..5),
        indices in prop::collection::vec(0..4i64, 0..300),
    ) {
        let mut dense = item_bytes.cast_signed();
        let mut axes = Vec::new();
        for (len, step) in shape {
            axes.insert(0, Axis { len, stride: dense * step });
            dense *= len.cast_signed() * step.abs().max(1);
        }
        let all = offsets(&axes);
        let (low, high) = (*all.iter().min().unwrap(), *all.iter().max().unwrap());
        let data: Vec<u8> = (0..251).cycle().take(high.abs_diff(low) + item_bytes).collect();
        let mut plan = GatherPlan::default();
        // SAFETY: `data` spans the lowest offset to the end of the highest, and outlives the plan.
        let root = plan.add_arrays(vec![unsafe { Rows::new(data.as_ptr().offset(-low), &axes, item_bytes) }?]);

        let rows: Vec<_> = all.chunks(all.len() / axes[0].len).collect();
        let indices: Vec<i64> = indices.into_iter().map(|index| index % i64::try_from(rows.len()).unwrap()).collect();
        let items = indices.iter().flat_map(|&index| rows[usize::try_from(index).unwrap()]);
        let expected: Vec<u8> = items.flat_map(|offset| &data[offset.abs_diff(low)..][..item_bytes]).copied().collect();
        prop_assert_eq!(gather(&plan, root, &indices, NodeId::MAX), Some(vec![expected]));
    }

    #[test]
    fn both_lookups_agree_with_counting(sizes in prop::collection::vec(prop_oneof![0..3usize, 0..100usize], 0..40)) {
        let places: Vec<Place> = sizes.iter().enumerate()
            .flat_map(|(child, &size)| (0..size).map(move |position| Place { child, position }))
            .collect();
        let ends: Vec<usize> = (1..=sizes.len()).map(|children| sizes[..children].iter().sum()).collect();
        let (bounds, len) = (Bounds::new(&ends)?, i64::try_from(places.len())?);
        for index in (-len - 2..len + 2).chain([i64::MIN, i64::MAX]) {
            let expected = (-len..len).contains(&index).then(|| places[usize::try_from(index.rem_euclid(len)).unwrap()]);
            prop_assert_eq!(bounds.locate(index), expected);
            if let Ok(offset) = index.try_into() {
                prop_assert_eq!(locate_by_bisection(ends.len(), |child| Some(ends[child]), offset), expected);
            }
        }
    }
}
