//! What a GPU's own clock tells: whether it is throttled, and whether others are using it.
//!
//! It needs no management library, and sees other containers' work too.

/// What `tuner_pulse` writes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    nanoseconds: u64,
    cycles: u64,
    lost_nanoseconds: u64,
}

impl ClockReading {
    /// The share of the time in which the GPU ran something else.
    pub fn lost_share(self) -> f64 {
        self.lost_nanoseconds as f64 / self.nanoseconds as f64
    }
}

/// The speed that the GPU has lately kept.
#[derive(Default)]
pub struct Throttle {
    usual_ghz: f64,
}

impl Throttle {
    /// Whether samples that ended with `reading` were taken at the usual speed. A speed that stays
    /// low soon becomes the usual one, since that is then how the GPU runs this kernel.
    pub fn accepts(&mut self, reading: ClockReading) -> bool {
        const SLOWED: f64 = 0.93;
        let ghz = reading.cycles as f64 / reading.nanoseconds as f64;
        let is_usual = ghz >= SLOWED * self.usual_ghz;
        self.usual_ghz = ghz.max(0.98 * self.usual_ghz);
        is_usual
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dip_is_refused_and_a_lasting_drop_is_not() {
        let at = |cycles| ClockReading {
            nanoseconds: 1000,
            cycles,
            lost_nanoseconds: 0,
        };
        let mut throttle = Throttle::default();
        let verdicts = [1980, 1965, 1400, 1980].map(|mhz| throttle.accepts(at(mhz)));
        assert_eq!(verdicts, [true, true, false, true]);
        let refusals = (0..100).filter(|_| !throttle.accepts(at(1400))).count();
        assert!((1..20).contains(&refusals), "{refusals}");
    }
}
