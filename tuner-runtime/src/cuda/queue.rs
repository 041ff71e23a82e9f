//! Queues the steps of one launch on a stream.

use std::ffi::c_void;
use std::sync::Mutex;

use tuner_cuda::Error as CudaError;
use tuner_cuda::context::{Context, Shared};
use tuner_cuda::driver::{Handle, output};
use tuner_cuda::operation::{self, CallFailure, CallFunction, Operations};

use super::modules::CudaFunction;
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::steps::{Action, Run, STREAM, Step, buffer_to_clear};

/// Queues one kernel's steps.
pub(super) struct Queue {
    context: Context,
    /// Orders a `call` that takes no stream among the work of the launch's stream. It is made as the
    /// kernel loads, if there is such a call.
    event: Option<Mutex<Shared>>,
}

fn takes_stream(step: &Step) -> bool {
    step.operands.is_some_and(|it| it.contains(&STREAM))
}

impl Queue {
    /// The context must be current.
    pub fn new<K: Spec>(context: Context) -> Result<Self, Error> {
        const DISABLE_TIMING: u32 = 2;
        let mut calls = K::STEPS.iter().filter(|it| it.action == Action::Call);
        // SAFETY: the call only writes its result.
        let create =
            || output(|event| unsafe { context.driver.cuEventCreate(event, DISABLE_TIMING) });
        let event = calls
            .any(|step| !takes_stream(step))
            .then(create)
            .transpose();
        let event = event.map_err(Error::from_cuda)?.map(Shared).map(Mutex::new);
        Ok(Self { context, event })
    }

    /// Queues the steps of `run`.
    ///
    /// # Safety
    /// `stream` must be the context's, which must be current, and the steps must be sound for their
    /// arguments.
    #[inline(always)]
    pub unsafe fn run<K: Spec>(
        &self,
        stream: Handle,
        run: &mut Run<CudaFunction>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        run.each_step(stream, |step, function, dims, arguments| unsafe {
            let queued = match function {
                Some(CudaFunction::Kernel(Shared(kernel))) => {
                    self.context.driver.launch(kernel, dims, stream, arguments)
                }
                Some(CudaFunction::Call(call)) => {
                    return self.call::<K>(step, call, stream, arguments);
                }
                None => {
                    let (buffer, bytes) = buffer_to_clear(arguments);
                    operation::zero(buffer.addr() as u64, bytes, stream)
                }
            };
            queued.map_err(Error::from_cuda)
        })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn call<K: Spec>(
        &self,
        step: &Step,
        function: CallFunction,
        stream: Handle,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Error> {
        // A call that takes no stream queues its work on the default one.
        let default = std::ptr::null_mut();
        let is_apart = stream != default && !takes_stream(step);
        // SAFETY: the caller's promise.
        let called = unsafe {
            if is_apart {
                self.order(stream, default).map_err(Error::from_cuda)?;
            }
            let called = operation::call(function, arguments);
            if is_apart {
                self.order(default, stream).map_err(Error::from_cuda)?;
            }
            called
        };
        let failed = |status, cuda_error| Error::Call {
            kernel: K::NAME,
            status,
            cuda_error,
        };
        called.map_err(|failure| match failure {
            // The runtime numbers these errors as the driver does.
            CallFailure::Cuda(code) if CudaError::Driver(code).is_fatal() => {
                Error::from_cuda(CudaError::Driver(code))
            }
            CallFailure::Cuda(code) => failed(0, code),
            CallFailure::Status(status) => failed(status, 0),
        })
    }

    /// Has later work on `then` wait for what is queued on `first`.
    ///
    /// # Safety
    /// Both must be streams of the context, which must be current.
    unsafe fn order(&self, first: Handle, then: Handle) -> tuner_cuda::Result {
        let event = self.event.as_ref().expect("`new` saw the call");
        let event = tuner_sys::sync::lock(event);
        // SAFETY: the caller's promise; the event is the context's too.
        unsafe {
            self.context.driver.cuEventRecord(event.0, first)?;
            Operations::load()?.cuStreamWaitEvent(then, event.0, 0)
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(event) = &self.event {
            // SAFETY: nothing else has the event, and the context outlives the launcher.
            _ = unsafe { (self.context.driver).cuEventDestroy_v2(tuner_sys::sync::lock(event).0) };
        }
    }
}
