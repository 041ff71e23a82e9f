//! Turns times at a few sizes into bands that cover all sizes. It does no I/O.
//!
//! Between two tuned sizes, a protocol is used only if it clearly beat the plain copy at both. The
//! driver's copy changes its own method at sizes that we do not know, so no crossover is
//! interpolated, and a win at one size alone counts as noise.

use tuner_core::transfer::{BOUNCE_BYTES, Band, Protocol, band};

/// The most of the plain copy's time that a protocol may take, to count as faster.
const CLEAR_WIN: f64 = 0.9;

/// The protocol of the band before stays on, unless another is faster by this factor.
const STICKINESS: f64 = 1.05;

/// What was measured at one size.
#[derive(Clone, Debug)]
pub struct Point {
    /// The size.
    pub bytes: usize,
    /// Each protocol's time, as a share of the plain copy's. Empty if the size is not tuned.
    pub shares: Vec<(Protocol, f64)>,
}

impl Point {
    /// The share of `protocol`, if it won clearly.
    fn win(&self, protocol: Protocol) -> Option<f64> {
        let known = self.shares.iter().find(|(known, _)| *known == protocol);
        known.map(|&(_, share)| share).filter(|&it| it <= CLEAR_WIN)
    }
}

/// The bands for `points`, which are of one domain and direction, smallest first.
pub fn bands(points: &[Point]) -> Vec<Band> {
    let mut bands = Vec::new();
    let mut current = Protocol::Plain;
    for (low, high) in points.iter().zip(points.iter().skip(1)) {
        let cost = |protocol| {
            let mean = (low.win(protocol)? * high.win(protocol)?).sqrt();
            Some(mean / if protocol == current { STICKINESS } else { 1.0 })
        };
        let safe = low.shares.iter();
        let safe = safe.filter_map(|&(protocol, _)| Some((protocol, cost(protocol)?)));
        let best = safe.min_by(|a, b| a.1.total_cmp(&b.1));
        let next = best.map_or(Protocol::Plain, |(protocol, _)| protocol);
        if next != current {
            // What has just won at `low` keeps that size itself.
            bands.push(band(low.bytes + usize::from(next == Protocol::Plain), next));
            current = next;
        }
    }
    // A lead in bandwidth lasts beyond the largest size; a lead in latency does not.
    let leads_in_bandwidth = matches!(current, Protocol::Pipeline(_) | Protocol::Register);
    if let Some(last) = points.last()
        && current != Protocol::Plain
        && !(leads_in_bandwidth && last.bytes > BOUNCE_BYTES)
    {
        bands.push(band(last.bytes + 1, Protocol::Plain));
    }
    bands
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Eager, Plain, Register, ZeroCopy};
    use super::*;
    use crate::random::Random;
    use tuner_core::transfer::look_up;

    /// Points at 1, 2, 4 ... MiB, from each protocol's shares there.
    fn points(rows: &[(Protocol, &[f64])]) -> Vec<Point> {
        let point = |index: usize| Point {
            bytes: 1 << (20 + index),
            shares: rows.iter().map(|(it, row)| (*it, row[index])).collect(),
        };
        (0..rows[0].1.len()).map(point).collect()
    }

    #[test]
    fn each_protocol_gets_the_sizes_between_its_wins() {
        let found = bands(&points(&[
            (Eager, &[0.5, 0.6, 1.0, 1.5, 2.0]),
            (Register, &[9.0, 3.0, 1.1, 0.7, 0.4]),
        ]));
        let expected = [
            band(1 << 20, Eager),
            band((2 << 20) + 1, Plain),
            band(8 << 20, Register),
        ];
        assert_eq!(found, expected);
        let at = [0, 2 << 20, 3 << 20, usize::MAX].map(|bytes| look_up(&found, bytes));
        assert_eq!(at, [Plain, Eager, Plain, Register]);
    }

    #[test]
    fn lone_wins_and_narrow_ones_are_noise() {
        assert_eq!(bands(&points(&[(Eager, &[1.0, 0.5, 1.0, 0.95, 0.95])])), []);
        assert_eq!(bands(&points(&[(Register, &[0.1])])), []);
        assert_eq!(bands(&[]), []);
    }

    #[test]
    fn near_equals_do_not_take_turns_and_a_lead_in_latency_ends() {
        let found = bands(&points(&[
            (Eager, &[0.50, 0.50, 0.52, 0.52, 0.50]),
            (ZeroCopy, &[0.52, 0.52, 0.50, 0.50, 0.52]),
        ]));
        assert_eq!(found, [band(1 << 20, Eager), band((16 << 20) + 1, Plain)]);
    }

    #[test]
    fn noisy_times_never_pick_a_loser_nor_miss_a_wide_win() {
        let mut random = Random::new(7);
        for _ in 0..300 {
            let mut model = |protocol| {
                let (latency, rate) = (200.0 * random.unit().powi(3), 5e4 * random.unit());
                (protocol, latency + 2.0, rate + 2e3)
            };
            let models = [model(Plain), model(Eager), model(Register)];
            let time = |protocol, bytes: usize| {
                let (_, latency, rate) = models.iter().find(|it| it.0 == protocol).unwrap();
                latency + bytes as f64 / rate
            };
            let share = |protocol, bytes| time(protocol, bytes) / time(Plain, bytes);
            let point = |bytes| Point {
                bytes,
                shares: [Eager, Register]
                    .map(|it| (it, share(it, bytes) * (0.92 + 0.16 * random.unit())))
                    .into(),
            };
            let measured: Vec<_> = (0..=14).map(|step| 1 << (2 * step)).map(point).collect();
            let found = bands(&measured);
            for low in (0..14).map(|step| 1 << (2 * step)) {
                let chosen = look_up(&found, 3 * low);
                assert!(share(chosen, 3 * low) <= 1.0, "{models:?} at {low}");
                let wins = |it| share(it, low).max(share(it, 4 * low)) < 0.8;
                assert!(chosen != Plain || !(wins(Eager) || wins(Register)));
            }
        }
    }
}
