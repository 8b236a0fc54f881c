//! The constructors of steps. Filters go by Pillow's numbers.

use std::sync::Arc;

use croupier_core::image::steps::{
    Angle, Called, CenterCrop, Chance, Choice, ColorJitter, Erasure, RandomAffine, RandomCrop,
    RandomErasing, RandomResizedCrop, Resize, Rotation, Sampling, Sequence, Target, Warp,
};
use croupier_core::image::{Border, Enhancement, Filter, Op, Padding, Rect, Size, Step};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Colour = [u8; 3];
type Range = [f32; 2];

/// What one transform draws, and does to an image.
#[pyclass(module = "croupier._core", frozen, from_py_object)]
#[derive(Clone)]
pub struct ImageStep(pub(super) Arc<dyn Step>);

fn step(step: impl Step + 'static) -> ImageStep {
    ImageStep(Arc::new(step))
}

fn all(steps: Vec<ImageStep>) -> Vec<Arc<dyn Step>> {
    steps.into_iter().map(|each| each.0).collect()
}

fn border(fill: Option<Colour>) -> Border {
    fill.map_or(Border::Reflect, Border::Constant)
}

fn numbered<T: Copy>(all: &[T], number: usize) -> PyResult<T> {
    all.get(number).copied().ok_or_else(|| PyValueError::new_err("no kernel has this number"))
}

fn filter(number: usize) -> PyResult<Filter> {
    numbered(&[Filter::Nearest, Filter::Lanczos, Filter::Bilinear, Filter::Bicubic], number)
}

fn sampling((number, fill): (usize, Colour)) -> PyResult<Sampling> {
    match filter(number)? {
        Filter::Lanczos => Err(PyValueError::new_err("Lanczos is only for resizing")),
        filter => Ok(Sampling { filter, fill }),
    }
}

#[pymethods]
impl ImageStep {
    #[staticmethod]
    fn sequence(steps: Vec<Self>) -> Self {
        step(Sequence(all(steps)))
    }

    #[staticmethod]
    fn choice(steps: Vec<Self>) -> Self {
        step(Choice(all(steps)))
    }

    #[staticmethod]
    #[pyo3(signature = (bound, then, otherwise=None))]
    fn chance(bound: f64, then: Self, otherwise: Option<Self>) -> Self {
        step(Chance { bound, then: then.0, otherwise: otherwise.map(|each| each.0) })
    }

    /// `function` is given the image's size, and returns a step or `None`.
    #[staticmethod]
    fn called(function: Py<PyAny>) -> Self {
        step(Called(Box::new(function)))
    }

    /// Without a `fill`, padding is a reflection.
    #[staticmethod]
    fn pad(padding: Padding, fill: Option<Colour>) -> Self {
        step(Op::Pad(padding, border(fill)))
    }

    #[staticmethod]
    fn crop(top: u32, left: u32, size: Size) -> Self {
        step(Op::Crop(Rect { top: top as usize, left: left as usize, size }))
    }

    #[staticmethod]
    fn flip(is_vertical: bool) -> Self {
        step(Op::Flip { is_vertical })
    }

    #[staticmethod]
    fn resize(size: Size, resample: usize) -> PyResult<Self> {
        Ok(step(Resize(Target::Exact(size), filter(resample)?)))
    }

    #[staticmethod]
    fn resize_shorter(side: usize, max_size: Option<usize>, resample: usize) -> PyResult<Self> {
        Ok(step(Resize(Target::Shorter(side, max_size), filter(resample)?)))
    }

    #[staticmethod]
    fn center_crop(size: Size, may_pad: bool) -> Self {
        step(CenterCrop { size, may_pad })
    }

    #[staticmethod]
    fn random_crop(
        size: Size,
        padding: Padding,
        pad_if_needed: bool,
        fill: Option<Colour>,
        is_v2: bool,
    ) -> Self {
        step(RandomCrop { size, padding, pad_if_needed, border: border(fill), is_v2 })
    }

    #[staticmethod]
    fn random_resized_crop(
        size: Size,
        scale: Range,
        ratio: [f64; 2],
        log_ratio: Range,
        resample: usize,
    ) -> PyResult<Self> {
        Ok(step(RandomResizedCrop { size, scale, ratio, log_ratio, filter: filter(resample)? }))
    }

    #[staticmethod]
    fn warp(matrix: [f64; 6], how: (usize, Colour)) -> PyResult<Self> {
        Ok(step(Warp(matrix, sampling(how)?)))
    }

    #[staticmethod]
    fn rotate(degrees: f64, how: (usize, Colour)) -> PyResult<Self> {
        let angle = Angle::Fixed(degrees);
        Ok(step(Rotation { angle, expand: false, center: None, sampling: sampling(how)? }))
    }

    #[staticmethod]
    fn random_rotation(
        degrees: Range,
        expand: bool,
        center: Option<[f64; 2]>,
        how: (usize, Colour),
    ) -> PyResult<Self> {
        Ok(step(Rotation {
            angle: Angle::Uniform(degrees),
            expand,
            center,
            sampling: sampling(how)?,
        }))
    }

    #[staticmethod]
    fn random_affine(
        degrees: Range,
        translate: Option<[f64; 2]>,
        scale: Option<Range>,
        shear: [Option<Range>; 2],
        center: Option<[f64; 2]>,
        how: (usize, Colour),
        is_v2: bool,
    ) -> PyResult<Self> {
        let sampling = sampling(how)?;
        Ok(step(RandomAffine { degrees, translate, scale, shear, center, sampling, is_v2 }))
    }

    #[staticmethod]
    fn grey(is_rgb: bool) -> Self {
        step(Op::Grey { channels: if is_rgb { 3 } else { 1 } })
    }

    /// From 0: brightness, contrast, saturation and sharpness.
    #[staticmethod]
    fn enhance(number: usize, factor: f32) -> PyResult<Self> {
        use Enhancement::{Brightness, Contrast, Saturation, Sharpness};
        Ok(step(Op::Enhance(
            numbered(&[Brightness, Contrast, Saturation, Sharpness], number)?,
            factor,
        )))
    }

    #[staticmethod]
    fn color_jitter(ranges: [Option<Range>; 4]) -> Self {
        step(ColorJitter(ranges))
    }

    #[staticmethod]
    fn map(entries: &[u8]) -> PyResult<Self> {
        Ok(step(Op::Map(Arc::new(entries.try_into()?))))
    }

    #[staticmethod]
    fn autocontrast() -> Self {
        step(Op::Autocontrast)
    }

    #[staticmethod]
    fn equalize() -> Self {
        step(Op::Equalize)
    }

    #[staticmethod]
    fn blur(down: Vec<f32>, across: Vec<f32>) -> PyResult<Self> {
        if down.len().is_multiple_of(2) || across.len().is_multiple_of(2) {
            return Err(PyValueError::new_err("a blur needs an odd number of weights"));
        }
        Ok(step(Op::Blur(Arc::new([down, across]))))
    }

    #[staticmethod]
    fn erase(top: u32, left: u32, size: Size, values: &[u8]) -> Self {
        step(Op::Erase(Rect { top: top as usize, left: left as usize, size }, values.into()))
    }

    /// `values` are bytes, or a function of the image's size and the part's that returns a step.
    #[staticmethod]
    fn random_erasing(scale: Range, log_ratio: Range, values: &Bound<PyAny>) -> Self {
        let constant = values.extract::<&[u8]>().map(|bytes| Erasure::Constant(bytes.into()));
        let erasure =
            constant.unwrap_or_else(|_| Erasure::Called(Box::new(values.clone().unbind())));
        step(RandomErasing { scale, log_ratio, erasure })
    }
}
