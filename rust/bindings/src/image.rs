//! A list of image transforms as one kernel: first its draws, and then its pixels.

use std::sync::Arc;

use croupier_core::image::transforms::{
    CenterCrop, Pad, RandomCrop, RandomFlip, RandomResizedCrop, Resize, Target,
};
use croupier_core::image::{
    Border, Draws, Filter, Job, Move, Padding, PassOrder, Pixels, Size, Step, Table, draw, render,
    work_of,
};
use croupier_core::random::Mt19937;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::{run, to_python};
use crate::foreign::{Exported, FreshTensor, edit_generator_state};
use crate::torch::threads_for;

/// A colour, or `None` for a reflection.
type Fill = Option<[u8; 3]>;

/// What one transform does to the places of pixels.
#[pyclass(module = "croupier._core", frozen, from_py_object)]
#[derive(Clone)]
pub struct ImageStep(Arc<dyn Step>);

fn border(fill: Fill) -> Border {
    fill.map_or(Border::Reflect, Border::Constant)
}

fn filter(is_bicubic: bool) -> Filter {
    if is_bicubic { Filter::Bicubic } else { Filter::Bilinear }
}

#[pymethods]
impl ImageStep {
    #[staticmethod]
    fn pad(padding: Padding, fill: Fill) -> Self {
        Self(Arc::new(Pad(padding, border(fill))))
    }

    #[staticmethod]
    fn resize(size: Size, is_bicubic: bool) -> Self {
        Self(Arc::new(Resize(Target::Exact(size), filter(is_bicubic))))
    }

    #[staticmethod]
    fn resize_shorter(side: usize, max_size: Option<usize>, is_bicubic: bool) -> Self {
        Self(Arc::new(Resize(Target::Shorter(side, max_size), filter(is_bicubic))))
    }

    #[staticmethod]
    fn center_crop(size: Size, may_pad: bool) -> Self {
        Self(Arc::new(CenterCrop { size, may_pad }))
    }

    #[staticmethod]
    fn random_crop(
        size: Size,
        padding: Padding,
        pad_if_needed: bool,
        fill: Fill,
        is_v2: bool,
    ) -> Self {
        Self(Arc::new(RandomCrop { size, padding, pad_if_needed, border: border(fill), is_v2 }))
    }

    #[staticmethod]
    fn random_flip(p: f32, is_vertical: bool) -> Self {
        Self(Arc::new(RandomFlip { p, is_vertical }))
    }

    #[staticmethod]
    fn random_resized_crop(
        size: Size,
        scale: [f32; 2],
        ratio: [f64; 2],
        log_ratio: [f32; 2],
        is_bicubic: bool,
    ) -> Self {
        Self(Arc::new(RandomResizedCrop {
            size,
            scale,
            ratio,
            log_ratio,
            filter: filter(is_bicubic),
        }))
    }
}

/// The moves for some images of one size, which all end at one size.
#[pyclass(module = "croupier._core", frozen)]
pub struct ImageMoves {
    moves: Vec<Move>,
    /// Where each image's moves start, and then where the last one's end.
    offsets: Vec<usize>,
    from: Size,
    #[pyo3(get)]
    size: Size,
}

impl ImageMoves {
    /// `bytes` has the images end to end, with pixels of 1, 3 or 4 bytes.
    fn jobs<'a>(&'a self, bytes: &'a [u8]) -> Option<impl Iterator<Item = Job<'a>>> {
        let (count, size) = (self.offsets.len() - 1, self.from);
        let image_bytes = bytes.len().checked_div(count).filter(|&each| each > 0)?;
        let pixel_bytes = image_bytes / (size[0] * size[1]);
        let images =
            bytes.chunks(image_bytes).map(move |bytes| Pixels { bytes, size, pixel_bytes });
        let moves = self.offsets.windows(2).map(|span| &self.moves[span[0]..span[1]]);
        bytes.len().is_multiple_of(count).then(|| images.zip(moves))
    }
}

struct TorchDraws<'a, 'py> {
    words: Mt19937,
    has_drawn: bool,
    is_fused: bool,
    exp: &'a Bound<'py, PyAny>,
    error: Option<PyErr>,
}

impl Draws for TorchDraws<'_, '_> {
    fn word(&mut self) -> u32 {
        let mut word = [0];
        self.words.fill(&mut word);
        self.has_drawn = true;
        word[0]
    }

    fn is_fused(&self) -> bool {
        self.is_fused
    }

    fn exp(&mut self, power: f32) -> Option<f32> {
        let result = self.exp.call1((power,)).and_then(|result| result.extract());
        result.map_err(|error| self.error = Some(error)).ok()
    }
}

#[pyclass(module = "croupier._core", frozen)]
pub struct ImageKernel {
    steps: Vec<Arc<dyn Step>>,
    table: Table,
    order: PassOrder,
    is_fused: bool,
}

#[pymethods]
impl ImageKernel {
    /// `pass_order` is the number of a [`PassOrder`].
    #[new]
    fn new(
        steps: Vec<ImageStep>,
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
        Ok(Self { steps: steps.into_iter().map(|step| step.0).collect(), table, order, is_fused })
    }

    /// Draws for `count` images of `size`. `exp` is `torch.exp`, for one float.
    ///
    /// Returns `None`, having drawn nothing, if torchvision has to do one, or their sizes differ.
    fn draw(
        &self,
        size: Size,
        count: usize,
        generator: &Bound<PyAny>,
        exp: &Bound<PyAny>,
    ) -> PyResult<Option<ImageMoves>> {
        edit_generator_state(generator, |state| {
            let words = Mt19937::from_torch_state(state).map_err(to_python)?;
            let is_fused = self.is_fused;
            let mut source = TorchDraws { words, has_drawn: false, is_fused, exp, error: None };
            let mut drawn = ImageMoves { moves: Vec::new(), offsets: vec![0], from: size, size };
            for image in 0..count {
                match draw(&self.steps, size, &mut source, &mut drawn.moves) {
                    Some(size) if image == 0 || size == drawn.size => drawn.size = size,
                    _ => return source.error.map_or(Ok(None), Err),
                }
                drawn.offsets.push(drawn.moves.len());
            }
            // Even a round trip would change a fresh state, which torch encodes in its own way.
            if source.has_drawn {
                source.words.write_torch_state(state).map_err(to_python)?;
            }
            Ok(Some(drawn))
        })?
    }

    /// Writes the images of all the groups into `out`. A group is what one `draw` was for.
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn render(
        &self,
        py: Python,
        groups: Vec<(Bound<ImageMoves>, Exported<u8>)>,
        mut out: FreshTensor,
    ) -> PyResult<()> {
        let (mut jobs, out) = (Vec::new(), out.bytes());
        for (drawn, pixels) in &groups {
            let group = pixels.as_slice(py).and_then(|bytes| drawn.get().jobs(bytes));
            jobs.extend(group.ok_or_else(|| PyValueError::new_err("expected whole images"))?);
        }
        let work = work_of(&jobs, out.len());
        let threads = threads_for(py, work)?;
        run(py, work, |interrupt| render(&jobs, self.order, &self.table, out, threads, interrupt))
    }
}
