//! One request to the worker of every rank, and their joint answer.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::bench::Findings;
use crate::clock;
use crate::collective::Collective;
use crate::error::{Error, Result};
use crate::worker::{Reply, Request, Worker};

/// One request to a prepared worker.
pub(super) struct Call<'a> {
    pub request: Request,
    /// The candidate's binary.
    pub image: &'a [u8],
    /// For each run of the candidate.
    pub timeout: Duration,
    /// Whether to stop waiting.
    pub abandon: &'a dyn Fn() -> bool,
}

/// What one rank's worker is doing.
#[derive(Clone, Serialize, Deserialize)]
enum Status {
    Busy,
    /// It waits for the other ranks' workers, with a message for them.
    Meeting(Vec<u8>),
    Done(Findings),
    Failed(Error),
}

/// Sends `call` to every rank's worker, and passes their messages to each other until all are done.
/// It abandons the call at `deadline`.
pub(super) fn converse(
    worker: &mut Worker,
    ranks: &Collective,
    call: &Call,
    deadline: Option<Instant>,
) -> Result<Findings> {
    worker.post(&call.request, call.image);
    loop {
        // Ranks keep talking while their workers run, so that one's failure stops all at once.
        let failure = Cell::new(None);
        let should_stop = || match share(ranks, &Status::Busy) {
            Ok(_) => (call.abandon)() || clock::is_past(deadline),
            Err(error) => {
                failure.set(Some(error));
                true
            }
        };
        let own = match worker.wait(call.timeout, &should_stop) {
            Ok((Reply::Meeting(message), _)) => Status::Meeting(message),
            Ok((Reply::Findings(found), _)) if !found.scores.is_empty() => Status::Done(found),
            Ok((other, _)) => {
                Status::Failed(Error::crashed(format!("the worker answered {other:?}")))
            }
            Err(error) => Status::Failed(error),
        };
        failure.take().map_or(Ok(()), Err)?;
        let mut all = share(ranks, &own)?;
        while all.iter().any(|status| matches!(status, Status::Busy)) {
            all = share(ranks, &own)?;
        }
        let (mut messages, mut findings) = (Vec::new(), Vec::new());
        for status in all {
            match status {
                Status::Meeting(message) => messages.push(message),
                Status::Done(own) => findings.push(own),
                Status::Busy | Status::Failed(_) => {}
            }
        }
        match findings.into_iter().reduce(Findings::merge) {
            None => worker.post(&Request::Met(messages), &[]),
            Some(findings) if messages.is_empty() => return Ok(findings),
            Some(_) => return Err(Error::unavailable("the workers are out of step")),
        }
    }
}

/// Every rank's status, unless one has failed.
fn share(ranks: &Collective, own: &Status) -> Result<Vec<Status>> {
    let all = ranks.gather(own)?;
    let error = |status: &Status| match status {
        Status::Failed(error) => Some(error.clone()),
        _ => None,
    };
    ranks.likeliest_cause(all.iter().map(error).collect())?;
    Ok(all)
}
