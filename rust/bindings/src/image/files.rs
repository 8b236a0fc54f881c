//! Image files: JPEGs that have been checked but not decoded, and PNGs.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use croupier_core::image::{self, Png, Rect, Size};
use croupier_jpeg::Format;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::run_on;

#[pyclass(module = "croupier._core", frozen)]
pub struct Jpeg(pub(super) croupier_jpeg::Jpeg);

#[pymethods]
impl Jpeg {
    /// `None` for any file that is left to Pillow.
    #[staticmethod]
    fn parse(file: &[u8]) -> Option<Self> {
        croupier_jpeg::Jpeg::parse(file).ok().map(Self)
    }

    /// The same for some files. They stop early if they take much memory.
    #[staticmethod]
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn read(
        py: Python,
        paths: Vec<PathBuf>,
        threads: Option<NonZeroUsize>,
    ) -> PyResult<Vec<Option<Self>>> {
        let jpegs = run_on(py, threads, usize::MAX, |threads, interrupt| {
            image::read_jpegs(&paths, threads, interrupt)
        })?;
        Ok(jpegs.into_iter().map(|jpeg| jpeg.map(Self)).collect())
    }

    #[getter]
    fn size(&self) -> (usize, usize) {
        self.0.size().into()
    }

    #[getter]
    fn mode(&self) -> &'static str {
        if self.0.is_grey() { "L" } else { "RGB" }
    }

    #[getter]
    fn has_metadata(&self) -> bool {
        self.0.has_metadata()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.compressed_len()
    }

    /// A box of it, as grey or as RGBX. `None` if the data turns out to be odd.
    fn decode<'py>(
        &self,
        py: Python<'py>,
        corner: Size,
        size: Size,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let fits = |axis: usize| {
            (1..=self.0.size()[axis].saturating_sub(corner[axis])).contains(&size[axis])
        };
        if !(fits(0) && fits(1)) {
            return Err(pyo3::exceptions::PyValueError::new_err("the box lies outside the image"));
        }
        let format = if self.0.is_grey() { Format::Grey } else { Format::Rgbx };
        let (part, mut is_sound) = (Rect { top: corner[0], left: corner[1], size }, false);
        let bytes = PyBytes::new_with(py, size[0] * size[1] * format as usize, |out| {
            is_sound = py.detach(|| image::decode(&self.0, part, format, out));
            Ok(())
        })?;
        Ok(is_sound.then_some(bytes))
    }
}

/// The `len` bytes of a PNG file's samples. `None` for any file that is left to Pillow.
#[pyfunction]
pub fn decode_png<'py>(
    py: Python<'py>,
    file: &[u8],
    len: usize,
) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let Some(png) = Png::parse(file, len) else { return Ok(None) };
    let mut is_sound = false;
    let bytes = PyBytes::new_with(py, len, |out| {
        is_sound = py.detach(|| png.decode(out).is_some());
        Ok(())
    })?;
    Ok(is_sound.then_some(bytes))
}
