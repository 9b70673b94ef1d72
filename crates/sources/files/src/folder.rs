//! The file or folder that a source's URL names.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use vdb_model::{Config, Error, Result, SqlState, Traffic, interrupt};

use crate::damaged;

/// The files that a source may read. No name leads out of it.
#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    /// The file's name, where the URL names one file.
    only: Option<String>,
    bytes_read: Arc<AtomicU64>,
}

impl Folder {
    /// Fails if the path does not exist.
    pub fn new(config: &Config) -> Result<Folder> {
        let path = config.location.path()?;
        let mut root = path
            .canonicalize()
            .map_err(|cause| Error::io("open", &path, &cause))?;
        let only = root
            .file_name()
            .filter(|_| !root.is_dir())
            .map(|name| name.to_string_lossy().into_owned());
        if only.is_some() {
            root.pop();
        }
        Ok(Folder {
            root,
            only,
            bytes_read: Arc::default(),
        })
    }

    /// The one file that the URL names, if it does.
    pub fn only(&self) -> Option<&str> {
        self.only.as_deref()
    }

    /// The sorted names of the files with one of these extensions, in any letter case, down to
    /// `depth` folders. Hidden files and Office's lock files are left out.
    pub fn list(&self, extensions: &[impl AsRef<str>], depth: usize) -> Result<Vec<String>> {
        if let Some(name) = &self.only {
            return Ok(vec![name.clone()]);
        }
        let mut names = Vec::new();
        let mut folders = vec![(String::new(), depth)];
        while let Some((prefix, depth)) = folders.pop() {
            let folder = self.root.join(&prefix);
            let failed = |cause| Error::io("list", &folder, &cause);
            for entry in folder.read_dir().map_err(failed)? {
                interrupt::check()?;
                let entry = entry.map_err(failed)?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
                if is_hidden(&name) {
                    continue;
                }
                if entry.file_type().map_err(failed)?.is_dir() {
                    folders.extend(
                        depth
                            .checked_sub(1)
                            .map(|depth| (format!("{prefix}{name}/"), depth)),
                    );
                } else if extensions
                    .iter()
                    .any(|known| known.as_ref().eq_ignore_ascii_case(extension))
                {
                    names.push(format!("{prefix}{name}"));
                }
            }
        }
        names.sort();
        Ok(names)
    }

    /// Opens a file by its name in any letter case, as DOS and Windows would.
    pub fn open(&self, name: &str) -> Result<OpenFile> {
        if self
            .only
            .as_deref()
            .is_some_and(|only| !only.eq_ignore_ascii_case(name))
        {
            return Err(outside(name));
        }
        let missing = || Error::io("open", &self.root.join(name), &ErrorKind::NotFound.into());
        self.find(Path::new(name))?.ok_or_else(missing)
    }

    /// Opens the file that differs from `file` only in its extension, if there is one.
    pub fn beside(&self, file: &OpenFile, extension: &str) -> Result<Option<OpenFile>> {
        let name = file.path.strip_prefix(&self.root).unwrap_or(&file.path);
        self.find(&name.with_extension(extension))
    }

    fn find(&self, name: &Path) -> Result<Option<OpenFile>> {
        if !name
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(outside(&name.to_string_lossy()));
        }
        let mut path = self.root.join(name);
        if !path.exists() {
            let folded = |path: &Path| path.to_string_lossy().to_lowercase();
            let siblings = path
                .parent()
                .and_then(|parent| parent.read_dir().ok())
                .into_iter()
                .flatten();
            match siblings
                .flatten()
                .map(|entry| entry.path())
                .filter(|other| folded(other) == folded(&path))
                .min()
            {
                Some(other) => path = other,
                None => return Ok(None),
            }
        }
        let failed = |cause| Error::io("open", &path, &cause);
        let real = path.canonicalize().map_err(failed)?;
        if !real.starts_with(&self.root) {
            return Err(outside(&name.to_string_lossy()));
        }
        // Opening a pipe would wait for a writer, beyond the reach of a cancel.
        if !real.is_file() {
            return Err(damaged(&path, "is not a regular file"));
        }
        let file = File::open(&real).map_err(failed)?;
        let about = file.metadata().map_err(failed)?;
        Ok(Some(OpenFile {
            path,
            file,
            len: about.len(),
            version: (
                about.dev(),
                about.ino(),
                about.len(),
                about.ctime(),
                about.ctime_nsec(),
            ),
            bytes_read: Arc::clone(&self.bytes_read),
        }))
    }

    /// The same folder, whose traffic is counted apart.
    pub(crate) fn counted_apart(&self) -> Folder {
        Folder {
            bytes_read: Arc::default(),
            ..self.clone()
        }
    }

    /// What has been read through this folder.
    pub fn traffic(&self) -> Traffic {
        Traffic {
            bytes: self.bytes_read.load(Ordering::Relaxed),
            round_trips: 0,
        }
    }
}

/// Whether a file or folder is no part of any source.
///
/// Dot files include `..`, macOS's `._name` and vdb's staged files; `~$name` is Office's lock.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$")
}

fn outside(name: &str) -> Error {
    Error::new(
        SqlState::INSUFFICIENT_PRIVILEGE,
        format!("file \"{name}\" lies outside the source"),
    )
    .with_hint(
        "Name a file within the attached folder, or attach the other path as a source of its own.",
    )
}

/// A file that several threads can read at once.
pub struct OpenFile {
    /// For messages.
    pub path: PathBuf,
    /// The handle.
    pub file: File,
    /// Its length when it was opened.
    pub len: u64,
    /// Differs for a file that was replaced or written before it was opened.
    pub version: (u64, u64, u64, i64, i64),
    bytes_read: Arc<AtomicU64>,
}

impl OpenFile {
    /// Up to `len` bytes from `offset`; fewer only at the end of the file.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.saturating_sub(offset).min(len as u64) as usize];
        self.file
            .read_exact_at(&mut bytes, offset)
            .map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => damaged(&self.path, "shrank while it was being read")
                    .with_hint("Run the query again."),
                _ => Error::io("read", &self.path, &cause),
            })?;
        self.bytes_read
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes)
    }

    /// A handle for a library that will read the whole file.
    pub fn whole(&self) -> Result<File> {
        self.bytes_read.fetch_add(self.len, Ordering::Relaxed);
        self.file
            .try_clone()
            .map_err(|cause| Error::io("open", &self.path, &cause))
    }
}
