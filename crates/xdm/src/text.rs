//! A shared string whose slices cost no copy.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::rc::Rc;

/// An immutable string: a range of a shared buffer, such as the text of a whole document.
#[derive(Clone, Default)]
pub struct Str {
    buffer: Option<Rc<String>>,
    start: u32,
    end: u32,
}

impl Str {
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.buffer {
            Some(buffer) => &buffer[self.start as usize..self.end as usize],
            None => "",
        }
    }

    /// The bytes in `range`, sharing this string's buffer.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        debug_assert!(self.as_str().get(range.clone()).is_some());
        Self {
            buffer: self.buffer.clone(),
            start: self.start + range.start as u32,
            end: self.start + range.end as u32,
        }
    }

    /// `part` as a `Str`, without a copy if it lies within this string.
    pub fn share(&self, part: &str) -> Self {
        let start = (part.as_ptr() as usize).wrapping_sub(self.as_ptr() as usize);
        if start <= self.len() && part.len() <= self.len() - start {
            self.slice(start..start + part.len())
        } else {
            part.into()
        }
    }
}

impl From<String> for Str {
    /// Code that builds long strings keeps them under `limits::MAX_TEXT`.
    fn from(text: String) -> Self {
        let end = u32::try_from(text.len()).expect("a string is shorter than 4 GB");
        Self {
            buffer: (end > 0).then(|| Rc::new(text)),
            start: 0,
            end,
        }
    }
}

impl From<&str> for Str {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Str> for Str {
    fn from(text: &Str) -> Self {
        text.clone()
    }
}

impl From<Cow<'_, str>> for Str {
    fn from(text: Cow<'_, str>) -> Self {
        text.into_owned().into()
    }
}

impl Deref for Str {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for Str {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Str {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Str {}

impl PartialEq<&str> for Str {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl PartialOrd for Str {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Str {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl Hash for Str {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
