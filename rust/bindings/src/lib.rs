//! `croupier._core`: converts arguments, releases the GIL and calls the kernels.

#[cfg(unix)]
mod cache;
mod cached;
mod collate;
mod column_builder;
mod concat;
mod error;
mod foreign;
mod gather;
mod image;
mod lists;
mod memory;
mod packed;
mod sampling;
mod stopwatch;
mod tensor_facts;
mod torch;

// Reading a list's items through borrowed references relies on the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _core {
    #[cfg(unix)]
    #[pymodule_export]
    use crate::cache::{Store, stamps};
    #[pymodule_export]
    use crate::{
        collate::{
            dict_columns, join_numbers, pad_tensors, pick_numbers, sequence_columns, spread_rows,
            stack_arrays, stack_scalars, stack_tensors, write_numbers,
        },
        column_builder::ColumnBuilder,
        concat::{locate, locate_one},
        foreign::{StalePlanError, ints_in, sample_elements},
        gather::{DirectFetch, Gather, GatherPlan},
        image::{
            files::{Jpeg, decode_png},
            kernel::{ImageDraws, ImageKernel},
            steps::ImageStep,
        },
        lists::{has_only_type, index_array, lengths_of, pick, pick_from},
        memory::{Recycler, populate, require_room},
        packed::PackedRows,
        sampling::{
            batches::Batches,
            classes::{
                balanced_stream, class_batch_stream, mixture_stream, powers_of, stratified_order,
                token_batch_stream,
            },
            generator::PrivateGenerator,
            keys::KeysAt,
            pass::{IndicesRequested, Pass},
            priorities::PriorityTree,
            seeds::{TwisterPair, hash_text},
            streams::{Stream, check_weights, permutation},
        },
        stopwatch::Stopwatch,
    };

    #[pymodule_init]
    #[expect(clippy::unnecessary_wraps, reason = "PyO3 asks for this signature")]
    fn init(module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::cached::fill_numpy_cells(module.py());
        Ok(())
    }
}
