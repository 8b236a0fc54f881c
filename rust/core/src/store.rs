//! A hash table in one file, which several processes read and add to at once.
//!
//! The file holds the offset of each bucket's newest record, and then the records. Each record names
//! the one before it in its bucket. It is whole before a bucket leads to it, and never changes, so
//! readers take no lock. Nothing that is read is trusted.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use twox_hash::{XxHash3_64, XxHash3_128};

/// As torch aligns its tensors.
const ALIGNMENT: u64 = 64;
const WORD: u64 = 8;
/// The table takes 1/64 of a small budget, and at most 32 MiB.
const BYTES_FOR_A_BUCKET: u64 = 512;
const MOST_BUCKETS: u64 = 1 << 22;
/// So much of a value is read along with its header.
const SHORT_VALUE: usize = 960;

/// What names a value.
pub type Key = [u8; 16];

/// The key of `name`, among those of `family`.
pub fn key_of(family: &[u8], name: &[u8]) -> Key {
    let hashes = [family, name].map(XxHash3_128::oneshot);
    XxHash3_128::oneshot(bytes_of(&hashes)).to_le_bytes()
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
struct Header {
    key: Key,
    older: u64,
    len: u64,
    checksum: u64,
    padding: [u8; 24],
}

/// Where a value lies.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    header: Header,
    start: [u8; SHORT_VALUE],
    /// That of the value, in the file.
    pub offset: u64,
}

impl Entry {
    /// That of the value.
    pub fn size(&self) -> usize {
        self.header.len.try_into().unwrap_or(usize::MAX)
    }
}

/// One process's hold on the file. A forked child needs its own, since locks belong to it.
#[derive(Debug)]
pub struct Store {
    file: File,
    buckets: u64,
    budget: u64,
    writing: Mutex<()>,
}

impl Store {
    /// Makes the file if need be. All who use one file give the same `budget`, its greatest length.
    pub fn open(path: &Path, budget: u64) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
        let buckets = (budget / BYTES_FOR_A_BUCKET).clamp(1, MOST_BUCKETS);
        Ok(Self { file, buckets, budget, writing: Mutex::new(()) })
    }

    /// For mapping it.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The bytes of the budget that are taken.
    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.size())
    }

    /// The newest entry with this key.
    pub fn find(&self, key: Key) -> Option<Entry> {
        let (mut entry, mut at) = (Entry::zeroed(), self.word_at(self.bucket_of(key)).ok()?);
        while at != 0 {
            let record = &mut bytes_of_mut(&mut entry)[..size_of::<Header>() + SHORT_VALUE];
            let len = self.file.read_at(record, at).ok()?;
            if len < size_of::<Header>() || entry.header.older >= at {
                return None;
            }
            if entry.header.key == key {
                entry.offset = at + size_of::<Header>() as u64;
                // A damaged length must not make the reader allocate much.
                let is_there = entry.size() <= SHORT_VALUE
                    || entry.offset.saturating_add(entry.header.len) <= self.size().ok()?;
                return is_there.then_some(entry);
            }
            at = entry.header.older;
        }
        None
    }

    /// Fills `out`, which has the entry's size. False if the value is not what was stored.
    pub fn read(&self, entry: &Entry, out: &mut [u8]) -> bool {
        if let Some(value) = entry.start.get(..out.len()) {
            out.copy_from_slice(value);
        } else if self.file.read_exact_at(out, entry.offset).is_err() {
            return false;
        }
        checksum(entry.header.key, &[out]) == entry.header.checksum
    }

    /// Adds the value that is these parts, end to end. False if there is no room for it.
    pub fn put(&self, key: Key, parts: &[&[u8]]) -> io::Result<bool> {
        let len = parts.iter().map(|part| part.len() as u64).sum();
        let mut header = Header { key, len, checksum: checksum(key, parts), ..Header::zeroed() };
        self.locked(|| {
            let (start, bucket) = (
                self.size()?.max(self.buckets * WORD).next_multiple_of(ALIGNMENT),
                self.bucket_of(key),
            );
            if start + size_of::<Header>() as u64 + len > self.budget {
                return Ok(false);
            }
            header.older = self.word_at(bucket).ok().filter(|&older| older < start).unwrap_or(0);
            let mut at = start;
            for part in [bytes_of(&header)].iter().chain(parts) {
                self.file.write_all_at(part, at)?;
                at += part.len() as u64;
            }
            self.file.write_all_at(&start.to_ne_bytes(), bucket).map(|()| true)
        })
    }

    fn bucket_of(&self, key: Key) -> u64 {
        let [low, _]: [u64; 2] = bytemuck::cast(key);
        low % self.buckets * WORD
    }

    fn word_at(&self, offset: u64) -> io::Result<u64> {
        let mut word = 0;
        self.file.read_exact_at(bytes_of_mut(&mut word), offset).map(|()| word)
    }

    /// The system takes the lock from a process that is killed.
    fn locked<T>(&self, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _this_thread = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.lock()?;
        let result = write();
        self.file.unlock().and(result)
    }
}

fn checksum(key: Key, parts: &[&[u8]]) -> u64 {
    let of_value = if let [value] = parts {
        XxHash3_64::oneshot(value)
    } else {
        let mut hasher = XxHash3_64::new();
        for part in parts {
            std::hash::Hasher::write(&mut hasher, part);
        }
        std::hash::Hasher::finish(&hasher)
    };
    of_value ^ XxHash3_64::oneshot(&key)
}
