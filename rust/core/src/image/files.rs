//! Reading the files that the JPEG decoder takes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_jpeg::Jpeg;

use crate::{Interrupt, Result, Threads};

/// One call holds about this much. A larger file is left to Pillow, which streams it.
const MOST_BYTES: u64 = 64 << 20;
/// A file in the page cache takes about as long as so many of the items that [`Threads`] counts.
const ITEMS_FOR_A_FILE: usize = 1 << 13;

/// The first of the files: at least one, and fewer than all only if they are large.
///
/// `None` stands for any file that Pillow has to read, be it only to raise its own error.
pub fn read_jpegs(
    paths: &[PathBuf],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<Vec<Option<Jpeg>>> {
    let mut results: Vec<_> = paths.iter().map(|_| None).collect();
    let (total, items) = (AtomicU64::new(0), paths.len() * ITEMS_FOR_A_FILE);
    threads.for_each(
        paths.iter().zip(&mut results).enumerate(),
        items,
        interrupt,
        |(at, (path, result))| {
            if at == 0 || total.load(Relaxed) < MOST_BYTES {
                let jpeg = read_jpeg(path);
                total.fetch_add(jpeg.as_ref().map_or(0, Jpeg::compressed_len) as u64, Relaxed);
                *result = Some(jpeg);
            }
            Ok(())
        },
    )?;
    Ok(results.into_iter().map_while(|result| result).collect())
}

fn read_jpeg(path: &Path) -> Option<Jpeg> {
    // A pipe could not be read a second time.
    let len = path.metadata().ok().filter(|it| it.is_file() && it.len() <= MOST_BYTES)?.len();
    let (mut file, mut start) = (File::open(path).ok()?, [0; 2]);
    file.read_exact(&mut start).ok().filter(|()| start == Jpeg::SIGNATURE)?;
    let mut bytes = Vec::with_capacity(len as usize);
    bytes.extend(start);
    file.take(len.saturating_sub(2)).read_to_end(&mut bytes).ok()?;
    Jpeg::parse(&bytes).ok()
}
