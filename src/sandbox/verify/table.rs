//! A sorted key-value file that is read in place, one checksummed block at a time.
//!
//! Layout: the directory's length and CRC-32 (little-endian u32s), the directory as JSON, then the
//! blocks. A block is `key<TAB>value` lines.

use std::{collections::BTreeMap, fs::File, io::Write, os::unix::fs::FileExt, path::Path, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const BLOCK_BYTES: usize = 32 * 1024;
const HEADER_BYTES: usize = 8;

/// Marks an error that building the table again would cure.
#[derive(Debug)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the cached index is damaged")
    }
}

#[derive(Serialize, Deserialize)]
struct Directory {
    stamp: String,
    blocks: Vec<BlockEntry>,
}

#[derive(Serialize, Deserialize)]
struct BlockEntry {
    first_key: String,
    extent: Extent,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Extent {
    offset: u64,
    length: u32,
    crc: u32,
}

impl Extent {
    fn read(self, file: &File, base: u64) -> Result<String> {
        let start = base + self.offset;
        ensure!(start + u64::from(self.length) <= file.metadata()?.len(), "the file is cut short");
        let mut bytes = vec![0; self.length as usize];
        file.read_exact_at(&mut bytes, start)?;
        ensure!(crc32(&bytes) == self.crc, "a checksum does not match");
        Ok(String::from_utf8(bytes)?)
    }
}

struct Block {
    text: String,
    /// The offsets of each row's start, tab and end.
    rows: Vec<(usize, usize, usize)>,
}

impl Block {
    fn new(text: String) -> Result<Self> {
        let mut rows = Vec::new();
        let mut start = 0;
        for line in text.split_terminator('\n') {
            rows.push((start, start + line.find('\t').context("a row has no value")?, start + line.len()));
            start += line.len() + 1;
        }
        Ok(Self { text, rows })
    }

    fn rows_from<'b>(&'b self, key: &str) -> impl Iterator<Item = (&'b str, &'b str)> + use<'b> {
        let first = self.rows.partition_point(|&(start, tab, _)| &self.text[start..tab] < key);
        self.rows[first..].iter().map(|&(start, tab, end)| (&self.text[start..tab], &self.text[tab + 1..end]))
    }
}

pub struct Table {
    file: File,
    blocks_start: u64,
    entries: Vec<BlockEntry>,
    loaded: Vec<OnceLock<Block>>,
}

impl Table {
    /// Replaces `path` in one step. Keys hold no tab or newline, and values no newline.
    pub fn write(path: &Path, stamp: &str, rows: &BTreeMap<String, String>) -> Result<()> {
        let mut body = Vec::new();
        let mut blocks = Vec::new();
        let mut rows = rows.iter().peekable();
        while let Some(&(first_key, _)) = rows.peek() {
            let start = body.len();
            while let Some((key, value)) = rows.next_if(|_| body.len() - start < BLOCK_BYTES) {
                writeln!(body, "{key}\t{value}")?;
            }
            let block = &body[start..];
            let extent = Extent { offset: start as u64, length: block.len().try_into()?, crc: crc32(block) };
            blocks.push(BlockEntry { first_key: first_key.clone(), extent });
        }
        let directory = serde_json::to_vec(&Directory { stamp: stamp.to_owned(), blocks })?;

        let mut file =
            tempfile::NamedTempFile::new_in(path.parent().context("the index path has no folder")?)?;
        file.write_all(&u32::try_from(directory.len())?.to_le_bytes())?;
        file.write_all(&crc32(&directory).to_le_bytes())?;
        file.write_all(&directory)?;
        file.write_all(&body)?;
        file.persist(path)?;
        Ok(())
    }

    /// Fails unless the file was written with the same `stamp`.
    pub fn open(path: &Path, stamp: &str) -> Result<Self> {
        let file = File::open(path)?;
        let mut header = [[0; 4]; 2];
        file.read_exact_at(header.as_flattened_mut(), 0)?;
        let [length, crc] = header.map(u32::from_le_bytes);
        let extent = Extent { offset: HEADER_BYTES as u64, length, crc };
        let directory: Directory = serde_json::from_str(&extent.read(&file, 0)?)?;
        ensure!(directory.stamp == stamp, "the index was built from other declarations");
        let loaded = directory.blocks.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { file, blocks_start: extent.offset + u64::from(length), entries: directory.blocks, loaded })
    }

    pub fn get(&self, key: &str) -> Result<Option<&str>> {
        let Some(at) = self.block_holding(key) else { return Ok(None) };
        Ok(self.block(at)?.rows_from(key).next().filter(|row| row.0 == key).map(|row| row.1))
    }

    /// The rows whose keys start with `prefix`, in order, with the prefix taken off.
    pub fn under(&self, prefix: &str) -> Result<Vec<(&str, &str)>> {
        let mut found = Vec::new();
        for at in self.block_holding(prefix).unwrap_or(0)..self.entries.len() {
            for (key, value) in self.block(at)?.rows_from(prefix) {
                let Some(rest) = key.strip_prefix(prefix) else { return Ok(found) };
                found.push((rest, value));
            }
        }
        Ok(found)
    }

    fn block_holding(&self, key: &str) -> Option<usize> {
        self.entries.partition_point(|entry| entry.first_key.as_str() <= key).checked_sub(1)
    }

    fn block(&self, at: usize) -> Result<&Block> {
        if let Some(block) = self.loaded[at].get() {
            return Ok(block);
        }
        let text = self.entries[at].extent.read(&self.file, self.blocks_start);
        let block = text.and_then(Block::new).context(Damaged)?;
        Ok(self.loaded[at].get_or_init(|| block))
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
