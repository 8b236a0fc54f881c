//! Telling whether a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use twox_hash::XxHash3_128;

/// Two writes within one tick of a file system's clock leave the same times.
const FINE_TICK: Duration = Duration::from_millis(12);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Equal to an earlier one only if the file is as it was. All missing files have zeros.
pub type Stamp = [u64; 6];

/// For a file that may be written through a mapping, which changes none of its times.
pub fn stamp_of_contents(path: &Path) -> Option<Stamp> {
    let contents = path.is_file().then(|| std::fs::read(path).ok())??;
    let [low, high] = bytemuck::cast(XxHash3_128::oneshot(&contents));
    Some([low, high, 0, 0, 0, 0])
}

/// `None` if the next change could leave the stamp as it is. It waits for a fine tick to pass.
pub fn stamp(path: &Path) -> Option<Stamp> {
    let file = match path.metadata() {
        Ok(file) if file.is_file() || file.is_dir() => file,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Some([0; 6]),
        _ => return None,
    };
    let [modified, modified_nanos, changed, changed_nanos] =
        [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned);
    let changed_at =
        UNIX_EPOCH.checked_add(Duration::new(changed, changed_nanos.try_into().ok()?))?;
    let age = SystemTime::now().duration_since(changed_at).ok()?;
    if changed_nanos == 0 && age < COARSE_TICK {
        return None;
    }
    std::thread::sleep(FINE_TICK.saturating_sub(age));
    Some([file.ino(), file.len(), modified, modified_nanos, changed, changed_nanos])
}
