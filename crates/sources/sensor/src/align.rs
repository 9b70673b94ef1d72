//! Putting streams of different rates on one time axis. Times are in microseconds.

use std::str::FromStr;

use vdb_model::{Error, Result, SqlState, interrupt};

/// How a value is taken from the samples around a point of the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The closest sample; the earlier of two.
    Nearest,
    /// The last sample at or before the point.
    Previous,
    /// The straight line between the samples on both sides.
    Linear,
    /// The mean of the samples from the point up to the next.
    Mean,
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Method> {
        match name.to_ascii_lowercase().as_str() {
            "nearest" => Ok(Method::Nearest),
            "previous" => Ok(Method::Previous),
            "linear" => Ok(Method::Linear),
            "mean" => Ok(Method::Mean),
            _ => Err(Error::new(
                SqlState::INVALID_PARAMETER,
                format!("unknown method \"{name}\""),
            )
            .with_hint("Give nearest, previous, linear or mean.")),
        }
    }
}

/// A channel's times and values, in order of time.
pub type Samples = Vec<(i64, f64)>;

/// The points to give values for.
pub enum Axis<'a> {
    /// The multiples of a positive step, between the first sample and the last.
    Step(i64),
    /// These times, in order.
    Times(&'a [i64]),
}

/// A channel's samples, passed over once as the axis advances.
struct Sweep<'a> {
    samples: &'a [(i64, f64)],
    /// The first sample after the last point asked for.
    next: usize,
    tolerance: i64,
}

impl Sweep<'_> {
    fn value(&mut self, method: Method, point: i64, window_end: i64) -> Option<f64> {
        let passed =
            |&&(time, _): &&(i64, f64)| time < point || (time == point && method != Method::Mean);
        self.next += self.samples[self.next..].iter().take_while(passed).count();
        let near = |&(time, _): &(i64, f64)| time.abs_diff(point) <= self.tolerance as u64;
        let before = self.samples[..self.next].last().copied().filter(near);
        let after = self.samples.get(self.next).copied().filter(near);
        match method {
            Method::Previous => before.map(|(_, value)| value),
            Method::Nearest => before
                .into_iter()
                .chain(after)
                .min_by_key(|(time, _)| time.abs_diff(point))
                .map(|(_, value)| value),
            Method::Linear => match (before?, after) {
                ((time, value), _) if time == point => Some(value),
                ((t0, v0), after) => {
                    after.map(|(t1, v1)| v0 + (v1 - v0) * (point - t0) as f64 / (t1 - t0) as f64)
                }
            },
            Method::Mean => {
                let window = self.samples[self.next..]
                    .iter()
                    .take_while(|(time, _)| *time < window_end);
                let (sum, count) = window.fold((0.0, 0.0), |(sum, count), (_, value)| {
                    (sum + value, count + 1.0)
                });
                (count > 0.0).then(|| sum / count)
            }
        }
    }

    /// No point before this has a value, if the last one asked for had none.
    fn resumes(&self, method: Method) -> Option<i64> {
        let reach = if matches!(method, Method::Nearest | Method::Linear) {
            self.tolerance
        } else {
            0
        };
        self.samples
            .get(self.next)
            .map(|(time, _)| time.saturating_sub(reach))
    }
}

/// One and a half times the median spacing, which bridges jitter but not a dropout.
fn usual_tolerance(samples: &[(i64, f64)]) -> i64 {
    let mut gaps: Vec<i64> = samples
        .windows(2)
        .map(|pair| pair[1].0 - pair[0].0)
        .filter(|&gap| gap > 0)
        .collect();
    let middle = gaps.len().saturating_sub(1) / 2;
    if gaps.is_empty() {
        0
    } else {
        gaps.select_nth_unstable(middle).1.saturating_mul(3) / 2
    }
}

/// Gives `emit` each point at which some channel has a value, and all of their values. A sample
/// counts if it is within `tolerance` of the point; by default each channel has its own.
pub fn align(
    channels: &[Samples],
    axis: &Axis<'_>,
    method: Method,
    tolerance: Option<i64>,
    mut emit: impl FnMut(i64, &[Option<f64>]),
) -> Result<()> {
    let mut sweeps: Vec<_> = channels
        .iter()
        .map(|samples| Sweep {
            samples,
            next: 0,
            tolerance: tolerance.unwrap_or_else(|| usual_tolerance(samples)),
        })
        .collect();
    let mut values = vec![None; channels.len()];
    // Answers with the time from which a later point may have a value.
    let mut visit = |point: i64, window_end: i64| -> Result<Option<i64>> {
        interrupt::check()?;
        values
            .iter_mut()
            .zip(&mut sweeps)
            .for_each(|(value, sweep)| *value = sweep.value(method, point, window_end));
        if values.iter().all(Option::is_none) {
            return Ok(sweeps
                .iter()
                .filter_map(|sweep| sweep.resumes(method))
                .min());
        }
        emit(point, &values);
        Ok(Some(point))
    };
    match *axis {
        Axis::Times(times) => {
            for (at, &point) in times.iter().enumerate() {
                // The last window is as long as the one before it.
                let last_end =
                    || point.saturating_add((point - times[at.saturating_sub(1)]).max(1));
                visit(point, times.get(at + 1).copied().unwrap_or_else(last_end))?;
            }
        }
        Axis::Step(step) => {
            let floor = |time: i64| time.saturating_sub(time.rem_euclid(step));
            let ends = || {
                channels
                    .iter()
                    .flat_map(|samples| samples.first().into_iter().chain(samples.last()))
                    .map(|(time, _)| *time)
            };
            let (Some(first), Some(last)) = (ends().min(), ends().max()) else {
                return Ok(());
            };
            let mut point = if method == Method::Mean {
                floor(first)
            } else {
                floor(first.saturating_add(step - 1))
            };
            while point <= last {
                let next = point.saturating_add(step);
                let Some(resumes) = visit(point, next)? else {
                    break;
                };
                point = next.max(floor(resumes));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(
        channels: &[Samples],
        step: i64,
        method: Method,
        tolerance: Option<i64>,
    ) -> Vec<(i64, Vec<Option<f64>>)> {
        let mut rows = Vec::new();
        align(
            channels,
            &Axis::Step(step),
            method,
            tolerance,
            |point, values| rows.push((point, values.to_vec())),
        )
        .unwrap();
        rows
    }

    fn by_definition(
        samples: &Samples,
        point: i64,
        step: i64,
        method: Method,
        tolerance: i64,
    ) -> Option<f64> {
        let near = || {
            samples
                .iter()
                .filter(|(time, _)| (time - point).abs() <= tolerance)
        };
        let (before, after) = (
            near().rfind(|(time, _)| *time <= point),
            near().find(|(time, _)| *time >= point),
        );
        let window: Vec<f64> = samples
            .iter()
            .filter(|(time, _)| (point..point + step).contains(time))
            .map(|sample| sample.1)
            .collect();
        match method {
            Method::Nearest => near()
                .min_by_key(|(time, _)| (time - point).abs())
                .map(|sample| sample.1),
            Method::Previous => before.map(|sample| sample.1),
            Method::Linear => before
                .zip(after)
                .map(|(a, b)| a.1 + (b.1 - a.1) * (point - a.0) as f64 / (b.0 - a.0).max(1) as f64),
            Method::Mean => {
                (!window.is_empty()).then(|| window.iter().sum::<f64>() / window.len() as f64)
            }
        }
    }

    #[test]
    fn the_sweep_agrees_with_the_definitions() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..300 {
            let mut stream = |one_in| {
                let times: Vec<_> = (-60..60).filter(|_| random.u8(..one_in) == 0).collect();
                times
                    .into_iter()
                    .map(|time| (time, random.f64()))
                    .collect::<Samples>()
            };
            let channels = [stream(6), stream(25)];
            let (step, tolerance) = (random.i64(1..8), random.i64(0..9));
            let times = || channels.iter().flatten().map(|sample| sample.0);
            for method in [
                Method::Nearest,
                Method::Previous,
                Method::Linear,
                Method::Mean,
            ] {
                let first =
                    times().min().unwrap() - if method == Method::Mean { step - 1 } else { 0 };
                let points = (first..=times().max().unwrap()).filter(|point| point % step == 0);
                let row = |point| {
                    (
                        point,
                        channels
                            .iter()
                            .map(|samples| by_definition(samples, point, step, method, tolerance))
                            .collect::<Vec<_>>(),
                    )
                };
                let expected: Vec<_> = points
                    .map(row)
                    .filter(|(_, values)| values.iter().any(Option::is_some))
                    .collect();
                assert_eq!(
                    run(&channels, step, method, Some(tolerance)),
                    expected,
                    "{method:?}"
                );
            }
        }
    }

    #[test]
    fn a_long_gap_is_leapt() {
        let later = 1 << 60;
        let rows = run(
            &[vec![(0, 1.0), (2, 2.0), (later, 3.0), (later + 2, 4.0)]],
            2,
            Method::Previous,
            None,
        );
        assert_eq!(
            rows.iter().map(|row| row.0).collect::<Vec<_>>(),
            [0, 2, 4, later, later + 2]
        );
    }
}
