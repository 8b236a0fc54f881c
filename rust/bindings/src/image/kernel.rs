//! Running kernels on images: first all the draws, under the GIL, and then the pixels, without it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use croupier_core::image::steps::Callback;
use croupier_core::image::{Draws, Op, PassOrder, Size, Source, Step, Table, View};
use croupier_core::image::{draw, render, work_of};
use croupier_core::random::Mt19937;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::files::Jpeg;
use super::run_on;
use super::steps::ImageStep;
use crate::error::to_python;
use crate::foreign::{Exported, FreshTensor, edit_generator_state};

#[pyclass(module = "croupier._core", frozen)]
pub struct ImageKernel {
    step: Arc<dyn Step>,
    table: Table,
    order: PassOrder,
    is_fused: bool,
}

#[pymethods]
impl ImageKernel {
    /// `pass_order` is the number of a [`PassOrder`].
    #[new]
    fn new(
        step: ImageStep,
        table: Vec<u8>,
        channels: usize,
        is_interleaved: bool,
        pass_order: u8,
        is_fused: bool,
    ) -> PyResult<Self> {
        let order = match pass_order {
            0 => PassOrder::HorizontalFirst,
            1 => PassOrder::VerticalFirstIfTall,
            _ => PassOrder::VerticalFirstIfCheaper,
        };
        let table = Table::new(table, channels, is_interleaved).map_err(to_python)?;
        Ok(Self { step: step.0, table, order, is_fused })
    }
}

/// Python's `Pixels` or `Compressed`.
enum Given<'py> {
    /// A number of images of one size, end to end.
    Pixels(Exported<u8>, Size, NonZeroUsize),
    Jpeg(Bound<'py, Jpeg>, usize),
}

impl<'py> FromPyObject<'_, 'py> for Given<'py> {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (first, second, third): (Bound<PyAny>, Bound<PyAny>, Bound<PyAny>) = given.extract()?;
        Ok(match first.cast::<Jpeg>() {
            Ok(jpeg) => Self::Jpeg(jpeg.clone(), second.extract()?),
            Err(_) => Self::Pixels(first.extract()?, second.extract()?, third.extract()?),
        })
    }
}

fn misfit() -> PyErr {
    PyValueError::new_err("the images do not fit the draws or the outputs")
}

/// The images of all the columns, one column after another, and how many each column has.
fn sources_in<'a>(py: Python, columns: &'a [Vec<Given>]) -> PyResult<(Vec<Source<'a>>, usize)> {
    let (mut sources, mut rows) = (Vec::new(), None);
    for (before, column) in columns.iter().enumerate() {
        for given in column {
            match given {
                Given::Jpeg(jpeg, channels) => sources.push(Source::Jpeg(&jpeg.get().0, *channels)),
                Given::Pixels(pixels, size, count) => {
                    let bytes = pixels.as_slice(py).ok_or_else(misfit)?;
                    let each = bytes.len() / *count;
                    let images = (0..count.get()).map(|at| &bytes[at * each..][..each]);
                    sources.extend(images.map(|image| Source::Pixels(image, *size)));
                }
            }
        }
        if sources.len() != (before + 1) * *rows.get_or_insert(sources.len()) {
            return Err(misfit());
        }
    }
    Ok((sources, rows.filter(|&rows| rows > 0).ok_or_else(misfit)?))
}

/// Takes torch's words from a copy of its state, which goes back before any Python code draws.
struct TorchDraws<'a, 'py> {
    generator: &'a Bound<'py, PyAny>,
    words: Option<Mt19937>,
    is_fused: bool,
    exp: &'a Bound<'py, PyAny>,
    error: Option<PyErr>,
}

impl TorchDraws<'_, '_> {
    fn noting<T>(&mut self, result: PyResult<T>) -> Option<T> {
        result.map_err(|error| self.error = Some(error)).ok()
    }

    fn hand_back(&mut self) -> PyResult<()> {
        let Some(words) = self.words.take() else { return Ok(()) };
        edit_generator_state(self.generator, |state| words.write_torch_state(state))?
            .map_err(to_python)
    }
}

impl Draws for TorchDraws<'_, '_> {
    fn word(&mut self) -> u32 {
        if self.words.is_none() {
            let state =
                edit_generator_state(self.generator, |state| Mt19937::from_torch_state(state));
            self.words = self.noting(state.and_then(|words| words.map_err(to_python)));
        }
        self.words.as_mut().map_or(0, Mt19937::word)
    }

    fn is_fused(&self) -> bool {
        self.is_fused
    }

    fn exp(&mut self, power: f32) -> Option<f32> {
        self.noting(self.exp.call1((power,)).and_then(|result| result.extract()))
    }

    fn call(&mut self, callback: &Callback, sizes: &[Size]) -> Option<Arc<dyn Step>> {
        let (py, function) = (self.generator.py(), callback.downcast_ref::<Py<PyAny>>()?);
        let step = self.hand_back().and_then(|()| {
            let sizes = PyTuple::new(py, sizes.iter().map(|&size| <(_, _)>::from(size)))?;
            Ok(function.bind(py).call1(sizes)?.extract::<Option<ImageStep>>()?)
        });
        Some(self.noting(step)??.0)
    }
}

/// The operations for some samples, each of which has the same views of its images.
#[pyclass(module = "croupier._core", frozen)]
pub struct ImageDraws {
    /// Each one's kernel, and the column that it reads.
    views: Vec<(Py<ImageKernel>, usize)>,
    ops: Vec<Op>,
    /// Where the operations start, view by view within each sample, and then where the last end.
    offsets: Vec<usize>,
    source_sizes: Vec<Size>,
    /// That of each view.
    #[pyo3(get)]
    sizes: Vec<Size>,
}

#[pymethods]
impl ImageDraws {
    /// Draws sample by sample. `exp` is `torch.exp`, for one float.
    ///
    /// Returns `None` if torchvision has to do an image, or a view's sizes differ. It may have drawn.
    #[staticmethod]
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn take(
        views: Vec<(Py<ImageKernel>, usize)>,
        columns: Vec<Vec<Given>>,
        generator: &Bound<PyAny>,
        exp: &Bound<PyAny>,
    ) -> PyResult<Option<Self>> {
        let (sources, rows) = sources_in(generator.py(), &columns)?;
        let source_sizes: Vec<_> = sources.iter().map(Source::size).collect();
        let mut draws = TorchDraws { generator, words: None, is_fused: false, exp, error: None };
        let (mut ops, mut offsets, mut sizes) = (Vec::new(), vec![0], Vec::new());
        for row in 0..rows {
            for (at, (kernel, column)) in views.iter().enumerate() {
                let from = *source_sizes.get(column * rows + row).ok_or_else(misfit)?;
                draws.is_fused = kernel.get().is_fused;
                match draw(&*kernel.get().step, from, &mut draws, &mut ops) {
                    Some(size) if row == 0 => sizes.push(size),
                    Some(size) if size == sizes[at] => {}
                    _ => return draws.error.map_or(Ok(None), Err),
                }
                offsets.push(ops.len());
            }
        }
        draws.hand_back()?;
        draws.error.map_or(Ok(Some(Self { views, ops, offsets, source_sizes, sizes })), Err)
    }

    /// The names of the operations, which decide what a Pillow image keeps besides its pixels.
    fn names(&self) -> Vec<&'static str> {
        self.ops.iter().map(Op::name).collect()
    }

    /// Writes each view to its output. Returns the column and the row of each file that is odd.
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn render(
        &self,
        py: Python,
        columns: Vec<Vec<Given>>,
        mut outs: Vec<FreshTensor>,
        threads: Option<NonZeroUsize>,
    ) -> PyResult<Vec<(usize, usize)>> {
        let (sources, rows) = sources_in(py, &columns)?;
        let has_same_sizes = sources.iter().map(Source::size).eq(self.source_sizes.iter().copied());
        if !has_same_sizes || outs.len() != self.views.len() {
            return Err(misfit());
        }
        let mut views = Vec::with_capacity(rows * outs.len());
        for (at, ((kernel, column), out)) in self.views.iter().zip(&mut outs).enumerate() {
            let (ImageKernel { table, order, .. }, out) = (kernel.get(), out.bytes());
            let each = Some(out.len() / rows).filter(|&each| each > 0 && each * rows == out.len());
            for (row, out) in out.chunks_exact_mut(each.ok_or_else(misfit)?).enumerate() {
                let span = &self.offsets[row * self.views.len() + at..];
                let (source, ops) = (column * rows + row, &self.ops[span[0]..span[1]]);
                views.push(View { source, ops, order: *order, table, out });
            }
        }
        views.sort_by_key(|view| view.source);
        let odd = run_on(py, threads, work_of(&sources, &views), |threads, interrupt| {
            render(&sources, &mut views, threads, interrupt)
        })?;
        Ok(odd.into_iter().map(|source| (source / rows, source % rows)).collect())
    }
}
