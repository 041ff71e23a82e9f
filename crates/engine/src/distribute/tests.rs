//! The scheduler over real threads, with stand-ins for a machine's several GPUs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tuner_core::plan::Config;
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Measurement, Outcome, Stages};

use super::Scheduler;
use super::server::{Endpoint, Server};
use crate::distribute::connections::Connections;
use crate::error::{Error, Result};
use crate::measure::{Check, CheckResult, Cutoff, Measurer};
use crate::observer::{Event, Observer};

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    Sound,
    Slow,
    /// It fails at its second candidate.
    Fragile,
    Contended,
}

/// Which device measured which candidate.
type Log = Mutex<Vec<(usize, i64)>>;

struct StandIn<'a> {
    number: usize,
    quirk: Quirk,
    queue: VecDeque<Config>,
    log: &'a Log,
}

impl Measurer for StandIn<'_> {
    fn width(&self) -> usize {
        2
    }

    fn enter(&mut self, _: &[i64]) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, config: Config) {
        self.queue.push_back(config);
    }

    fn next(
        &mut self,
        _: Cutoff,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>> {
        let has_measured = self
            .log
            .lock()
            .unwrap()
            .iter()
            .any(|&(device, _)| device == self.number);
        if self.quirk == Quirk::Fragile && has_measured {
            return Err(Error::Unavailable("it fell off the bus".into()));
        }
        // A slow device ends nothing before the others have done all but what it holds.
        let start = Instant::now();
        while self.quirk == Quirk::Slow
            && self.log.lock().unwrap().len() < CANDIDATES - 2
            && start.elapsed().as_secs() < 30
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let config = self.queue.pop_front().unwrap();
        started(&config);
        self.log.lock().unwrap().push((self.number, config[0]));
        Ok(Some((
            config,
            Measurement::new(Ok(Score::microseconds(1.0)), None, Stages::default()),
        )))
    }

    fn abandon(&mut self) {
        self.queue.clear();
    }

    fn set_deadline(&mut self, _: Option<Instant>) {}

    fn sample(&mut self, _: &[i64]) -> Result<(Score, BinaryInfo)> {
        Err(Error::candidate(Outcome::Wrong, self.number.to_string()))
    }

    fn check(&mut self, _: &Check) -> Result<CheckResult> {
        Ok(CheckResult::Inconclusive(String::new()))
    }

    fn is_contended(&mut self) -> Result<bool> {
        Ok(self.quirk == Quirk::Contended)
    }
}

const CANDIDATES: usize = 40;

/// Runs a search. Returns how many candidates each device measured, and the warnings.
fn search(quirks: &[Quirk]) -> Result<(Vec<usize>, Vec<String>)> {
    let log = Log::default();
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let heard = warnings.clone();
    let observer: Observer = Arc::new(move |event| {
        if let Event::Warning(text) = event {
            heard.lock().unwrap().push(text.to_owned());
        }
    });
    let stand_in = |(number, &quirk)| {
        let mut measurer = StandIn {
            number,
            quirk,
            queue: VecDeque::new(),
            log: &log,
        };
        move |server: Server, endpoint: &dyn Endpoint| server.serve(&mut measurer, endpoint)
    };
    std::thread::scope(|scope| {
        let mut connections = Connections::new(
            scope,
            quirks.iter().enumerate().map(stand_in).collect(),
            None,
        );
        let names = (0..quirks.len()).map(|number| format!("device {number}"));
        let mut measurer = Scheduler::new(&mut connections, names.collect(), &observer, &|_, _| {});
        measurer.enter(&[])?;
        let (mut submitted, mut started) = (0, 0);
        for tried in 0..CANDIDATES {
            while submitted < CANDIDATES.min(tried + measurer.width()) {
                measurer.submit(vec![submitted as i64]);
                submitted += 1;
            }
            let cutoff = Cutoff {
                deadline: Some(Instant::now() + Duration::from_secs(60)),
                best: Some(1.0),
            };
            measurer
                .next(cutoff, &mut |_| started += 1)?
                .expect("a result");
        }
        assert_eq!(started, CANDIDATES);
        measurer.abandon();
        assert_eq!(
            measurer.sample(&[7]).unwrap_err().to_string(),
            "0",
            "finalists run on the first device"
        );
        Ok::<_, Error>(())
    })?;
    let mut log = log.into_inner().unwrap();
    log.sort_by_key(|&(_, candidate)| candidate);
    assert!(
        log.iter()
            .map(|&(_, candidate)| candidate)
            .eq(0..CANDIDATES as i64),
        "{log:?}"
    );
    assert_eq!(log[0].0, 0, "the default runs on the first device");
    let count = |number| log.iter().filter(|&&(device, _)| device == number).count();
    Ok((
        (0..quirks.len()).map(count).collect(),
        warnings.lock().unwrap().clone(),
    ))
}

#[test]
fn a_slow_device_gets_only_what_it_can_hold() {
    let (counts, warnings) = search(&[Quirk::Sound, Quirk::Slow, Quirk::Sound]).unwrap();
    assert_eq!(counts[1], 2);
    assert!(counts[0] >= 2 && counts[2] >= 2, "{counts:?}");
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn the_candidates_of_a_device_that_fails_or_is_busy_go_to_others() {
    let (counts, mut warnings) = search(&[Quirk::Sound, Quirk::Fragile, Quirk::Contended]).unwrap();
    assert_eq!(counts, [CANDIDATES - 1, 1, 0]);
    warnings.sort();
    assert_eq!(
        warnings,
        [
            "device 1 leaves the search: it fell off the bus",
            "device 2 leaves the search: something else keeps its device busy"
        ]
    );
}

#[test]
fn the_search_ends_with_the_first_device() {
    let error = search(&[Quirk::Fragile, Quirk::Sound]).unwrap_err();
    assert!(matches!(error, Error::Unavailable(why) if why == "it fell off the bus"));
}
