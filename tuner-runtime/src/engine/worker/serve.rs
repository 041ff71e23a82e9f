//! A worker's own end: it answers requests until its parent goes.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, mpsc};

use super::{Reply, Request, WORKER_VARIABLE, channel, keeper};
use crate::engine::backend::{Compilation, Site};
use crate::engine::bench::{Bench, Setback, Watch};
use crate::engine::digest::digest;
use crate::engine::plan::Plan;
use crate::engine::trial::Built;

static INITIALISED: AtomicBool = AtomicBool::new(false);

/// Whether this executable, started again, would become a worker rather than run as itself.
pub fn is_initialised() -> bool {
    INITIALISED.load(Ordering::Relaxed)
}

/// In a worker, serves and never returns. Elsewhere, notes that workers can be started.
pub fn serve_if_worker() {
    INITIALISED.store(true, Ordering::Relaxed);
    if let Some(role) = std::env::var_os(WORKER_VARIABLE) {
        if role == keeper::ROLE {
            std::process::exit(keeper::keep().is_err().into());
        }
        let error = serve().err().map(|error| error.to_string());
        eprintln!("tuner worker: {}", error.unwrap_or_default());
        std::process::exit(1);
    }
}

fn serve() -> std::io::Result<()> {
    let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let stream = Arc::new(stream);
    let null = std::fs::File::open("/dev/null")?;
    // SAFETY: no other thread runs this early, and the descriptors are open.
    unsafe {
        // Neither a candidate nor a child may read the channel or take itself for a worker.
        libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO);
        std::env::remove_var(WORKER_VARIABLE);
        // Crashes are expected here, and a core dump of a GPU process takes seconds.
        libc::setrlimit(
            libc::RLIMIT_CORE,
            &libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            },
        );
    }
    keep_from_forks(&stream);
    let (sender, requests) = mpsc::channel();
    let incoming = stream.clone();
    // On its own thread, so that it sees the parent go even while a candidate hangs.
    std::thread::spawn(move || {
        while channel::receive::<Request>(&*incoming)
            .is_ok_and(|request| sender.send(request).is_ok())
        {}
        // SAFETY: it takes only numbers. A worker leads its own group: itself and its compilers.
        unsafe { libc::kill(-libc::getpid(), libc::SIGKILL) };
    });
    let mut state = State::default();
    let watch = Watch {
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
            .answer(request, &bytes, watch)
            .unwrap_or_else(|setback| (Reply::Failed(setback), Vec::new()));
        _ = channel::send(&*stream, &reply, &bytes);
    }
    Ok(())
}

/// A candidate's fork gets standard input, which is empty, in place of the channel. Else it would
/// answer as a second worker, or keep the channel open after the worker's death.
fn keep_from_forks(channel: &UnixStream) {
    static CHANNEL: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn in_fork() {
        let channel = CHANNEL.load(Ordering::Relaxed);
        // SAFETY: it takes only numbers, and may be called after a fork.
        unsafe { libc::dup3(libc::STDIN_FILENO, channel, libc::O_CLOEXEC) };
    }
    CHANNEL.store(channel.as_raw_fd(), Ordering::Relaxed);
    // SAFETY: the handler makes one system call.
    unsafe { libc::pthread_atfork(None, None, Some(in_fork)) };
}

/// A compiler frees and takes the same megabytes for each unit. Given back to the system in between,
/// they cost thousands of page faults.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TOP_PAD, 16 << 20);
    }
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
        watch: Watch,
    ) -> Result<(Reply, Vec<u8>), Setback> {
        let out_of_order = || Setback::Unavailable("the worker is not set up".into());
        let subject = self.subject.as_ref().ok_or_else(out_of_order);
        let bench = self.bench.as_mut().ok_or_else(out_of_order);
        let reply = match request {
            Request::Cards(kind) => {
                Reply::Cards(kind.backend().cards().map_err(Setback::Unavailable)?)
            }
            Request::Open(kind, card) => {
                self.bench = Some(kind.backend().open(&card).map_err(Setback::Unavailable)?);
                Reply::Done
            }
            Request::Plan(plan, site) => {
                self.subject = Some((*plan, site));
                Reply::Done
            }
            Request::Compile(toolchain, unit, target) => {
                keep_freed_memory();
                let (plan, site) = subject?;
                let job = Compilation {
                    plan,
                    toolchain: &toolchain,
                    unit: unit.as_ref(),
                    target: &target,
                    site,
                };
                match plan.kind.backend().compile(&job) {
                    Ok(product) => {
                        let built = Built {
                            digest: digest(&product.bytes),
                            target,
                            symbol: product.symbol,
                            resources: product.resources,
                        };
                        return Ok((
                            Reply::Compiled(Ok((built, product.mismatch))),
                            product.bytes,
                        ));
                    }
                    Err(words) => Reply::Compiled(Err(words)),
                }
            }
            Request::Support => bench?.load_support(bytes).map(|()| Reply::Done)?,
            Request::Prepare(setup) => {
                Reply::Times(vec![bench?.prepare(&subject?.0, &setup, bytes, watch)?])
            }
            Request::Check(candidate) => {
                Reply::Times(vec![bench?.check(&subject?.0, &candidate, bytes, watch)?])
            }
            Request::Time(candidate, count) => {
                Reply::Times(bench?.time(&subject?.0, &candidate, bytes, count, watch)?)
            }
            Request::Met(_) => return Err(out_of_order()),
            Request::Contention => Reply::Times(vec![bench?.contention()?]),
        };
        Ok((reply, Vec::new()))
    }
}
