//! The main loop of a worker process. It answers requests until its parent exits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use tuner_core::plan::Plan;
use tuner_core::score::Score;
use tuner_sys::{child, fork, memory};

use super::{Reply, Request, compile, process};
use crate::backend::Site;
use crate::backends::command::reaper;
use crate::bench::{Bench, Findings, Parent, Work};
use crate::error::{Error, Result};
use crate::{backends, channel};

static INITIALISED: AtomicBool = AtomicBool::new(false);

/// Whether this executable, started again, would become a worker rather than run as itself.
pub fn is_initialised() -> bool {
    INITIALISED.load(Ordering::Relaxed)
}

/// In a worker, serves and never returns. Elsewhere, notes that workers can be started.
pub fn serve_if_worker() {
    INITIALISED.store(true, Ordering::Relaxed);
    if let Some(role) = child::role() {
        child::restore_name();
        if role == reaper::ROLE {
            std::process::exit(reaper::serve().is_err().into());
        }
        if role == process::SERVER {
            memory::keep_freed_memory();
            backends::prepare_workers();
            // SAFETY: `init()` is the first line of `main`, and the compilers start no thread.
            if unsafe { fork::serve() }.is_err() {
                std::process::exit(1);
            }
        }
        let error = serve().err().map(|error| error.to_string());
        eprintln!("tuner worker: {}", error.unwrap_or_default());
        std::process::exit(1);
    }
}

fn serve() -> std::io::Result<()> {
    let stream = Arc::new(child::take_socket()?);
    // Crashes are expected here, and a core dump of a GPU process takes seconds.
    child::disable_core_dumps();
    let (sender, requests) = mpsc::channel();
    let incoming = stream.clone();
    // On its own thread, so that it sees the parent go even while a candidate hangs.
    std::thread::spawn(move || {
        while channel::receive::<Request>(&*incoming)
            .is_ok_and(|request| sender.send(request).is_ok())
        {}
        // A parent that only stopped sending lets the worker end by itself, so that its wrapper can
        // finish a report. It may still die before that.
        let mut sender = Some(sender);
        while !child::is_closed(&incoming) {
            drop(sender.take());
            std::thread::sleep(std::time::Duration::from_millis(25));
        }
        child::kill_own_group();
    });
    let mut state = State::default();
    let parent = Parent {
        running: &|runs| _ = channel::send(&*stream, &Reply::Running(runs), &[]),
        meeting: &|message| {
            _ = channel::send(&*stream, &Reply::Meeting(message), &[]);
            match requests.recv() {
                Ok((Request::Met(messages), _)) => messages,
                _ => std::process::exit(1),
            }
        },
    };
    for (request, bytes) in &requests {
        let (reply, bytes) = state
            .answer(request, &bytes, parent)
            .unwrap_or_else(|error| (Reply::Failed(error), Vec::new()));
        _ = channel::send(&*stream, &reply, &bytes);
    }
    Ok(())
}

#[derive(Default)]
struct State {
    subject: Option<(Plan, Site)>,
    bench: Option<Box<dyn Bench>>,
}

impl State {
    fn answer(
        &mut self,
        request: Request,
        bytes: &[u8],
        parent: Parent,
    ) -> Result<(Reply, Vec<u8>)> {
        let out_of_order = || Error::Unavailable("the worker is not set up".into());
        let subject = self.subject.as_ref().ok_or_else(out_of_order);
        let bench = self.bench.as_mut().ok_or_else(out_of_order);
        let work = subject.clone().map(|(plan, _)| Work {
            plan,
            image: bytes,
            parent,
        });
        let reply = match request {
            Request::Devices(kind) => Reply::Devices(backends::of(kind).local_devices()?),
            Request::Open(kind, local) => {
                self.bench = Some(backends::of(kind).open(&local)?);
                Reply::Done
            }
            Request::Plan(plan, site) => {
                self.subject = Some((*plan, site));
                Reply::Done
            }
            Request::Compile(order) => return compile::compile(subject?, &order),
            Request::Precompile(order) => compile::precompile(subject?, &order),
            Request::Support => bench?.load_support(bytes).map(|()| Reply::Done)?,
            Request::Check(candidate, first) => {
                Reply::Findings(bench?.check_and_time(work?, &candidate, first)?)
            }
            request => {
                let (bench, work) = (bench?, work?);
                let scores = match request {
                    Request::Prepare(setup) => vec![bench.prepare(work, &setup)?],
                    Request::Time(candidate, count) => bench.time(work, &candidate, count)?,
                    Request::Repeat(candidate, repeats) => {
                        vec![bench.repeat(work, &candidate, repeats)?]
                    }
                    Request::Refill(reference, data) => vec![bench.refill(work, &reference, data)?],
                    Request::Contention(false) => vec![Score::unitless(0.0)],
                    Request::Contention(true) => vec![Score::unitless(bench.contention()?)],
                    _ => return Err(out_of_order()),
                };
                Reply::Findings(Findings {
                    scores,
                    ..bench.findings()
                })
            }
        };
        Ok((reply, Vec::new()))
    }
}
