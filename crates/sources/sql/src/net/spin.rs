//! Whether to stay awake for an answer. From a near server, a short one can take less time than
//! going to sleep and being woken does.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_micros(150);
/// With a far or busy server, staying awake is tried for one request in so many.
const LONGEST_PAUSE: u32 = 256;

#[derive(Default)]
pub(super) struct Spin {
    /// Set from a request until its answer starts.
    until: Option<Instant>,
    /// The requests to sleep through after the latest vain try, and how many of them are left.
    pause: u32,
    left: u32,
}

impl Spin {
    pub(super) fn asked(&mut self) {
        self.until = (self.left == 0).then(|| Instant::now() + LONGEST);
        self.left = self.left.saturating_sub(1);
    }

    /// Call it while nothing has arrived.
    pub(super) fn goes_on(&mut self) -> bool {
        if self
            .until
            .take_if(|until| Instant::now() > *until)
            .is_some()
        {
            self.pause = (self.pause * 2).clamp(1, LONGEST_PAUSE);
            self.left = self.pause;
        }
        self.until.is_some()
    }

    pub(super) fn answered(&mut self) {
        if self.until.take().is_some() {
            self.pause /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_server_is_seldom_waited_for_awake() {
        let (mut spin, mut tries) = (Spin::default(), 0);
        for _ in 0..10_000 {
            spin.asked();
            tries += u32::from(spin.until.is_some());
            while spin.goes_on() {}
            spin.answered();
        }
        assert!((2..60).contains(&tries), "{tries}");
    }
}
